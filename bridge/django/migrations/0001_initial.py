"""Creates the outbox."""

from django.db import migrations, models


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True
    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("request", models.TextField()),
                ("size", models.IntegerField()),
                ("retry_at", models.BigIntegerField()),
                ("error", models.CharField(max_length=1000, null=True)),
            ],
            options={
                "db_table": "sbridge_outbox",
                "indexes": [models.Index(fields=["retry_at", "id"], name="sbridge_outbox_due")],
            },
        ),
    )
