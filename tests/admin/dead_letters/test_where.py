from decimal import Decimal

import pytest

from tests.admin.helpers import bury, dead_ids, order


@pytest.mark.bus(partitions=1)
def test_the_commands_select_by_any_field_of_a_rule(cli, bus):
    own = {"subject": "OrderPlaced", "application_properties": {"Region": "eu", "price": Decimal("1.50")}}
    bury(bus, "Timeout", order(1, 7.0, **own), order(2, "7"), order(3, {"id": 7}))
    bury(bus, "Timeout, late", order(4, 8))

    def listed(*options):
        return sorted(each["message_id"] for each in cli("dlq", "list", "--json", *options).json["messages"])

    assert listed("--where", "payload.customer=7") == ["m1", "m2"]
    assert listed("--where", "{payload.customer}=='7'") == ["m2"]
    assert listed("--where", "payload.customer.id=7") == ["m3"]
    assert listed(
        "--where", "type=*Placed", "--where", "property.region=eu", "--where", "property.price=1.5"
    ) == ["m1"]
    assert listed("--where", "payload.customer=7 and payload.n=2") == ["m2"]
    assert listed("--where", "payload.customer=") == listed("--where", "text='a b=c'") == []
    assert listed("--reason", "timeout, LATE") == ["m4"]
    assert "FIELD=VALUE" in cli("dlq", "purge", "--yes", "--where", "payload.n!=1", fails=True).error
    cli("dlq", "purge", "--yes", "--where", "payload.customer=7")
    assert dead_ids(bus) == ["m3", "m4"]
