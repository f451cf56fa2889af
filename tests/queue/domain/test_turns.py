"""Jobs start in the order in which they became ready, and tenants take turns."""

from collections import Counter

import pytest

from tests.support.queue import ids, ticket

ALWAYS, HOURLY = {"limit": 10**6}, {"limit": 1, "per": 3600}


def tenants(jobs):
    return "".join(job["tenant"] or "-" for job in jobs)


def served(queue, count, **fields):
    return tenants([queue.run_next(**fields) for _ in range(count)])


def flood(queue, tenant, count=100, /, **fields):
    return ids(queue.bulk([{"tenant": tenant, **fields}] * count))


@pytest.mark.parametrize(
    "report",
    [
        lambda job: {"finished": [ticket(job, ok=False)]},
        lambda job: {"finished": [ticket(job, ok=False, retry_after=0)]},
        lambda job: {"release": [ticket(job)]},
        lambda job: {"crashed": [ticket(job)]},
    ],
)
@pytest.mark.parametrize("policy", [{}, {"concurrency": {}}])
def test_a_job_that_comes_back_joins_the_end_of_the_line(queue, report, policy):
    again, *others = flood(queue, None, 3, retry_delay=0, **policy)
    queue.work(**report(queue.take()))
    newer = queue.add(**policy)
    assert ids(queue.run_next() for _ in range(4)) == [*others, again, newer]


def test_a_customer_with_one_job_does_not_wait_for_blocked_backlogs(queue):
    queue.bulk([{"concurrency": {"key": key, "limit": 2}} for key in "ab" * 150])
    running, small = queue.claim(4), queue.add(concurrency={"key": "small", "limit": 2})
    assert ids(queue.claim(1, finished=[ticket(running[0], ok=True)])) == [small]


def test_jobs_without_tenants_keep_their_order_across_queues_and_kinds(queue):
    jobs = queue.bulk([{"queue": name, "kind": kind} for name, kind in zip("aabcab", "xyxxyy", strict=True)])
    assert ids(queue.claim()) == ids(jobs)


@pytest.mark.parametrize("big", ["a", None])
@pytest.mark.parametrize("policy", [{}, {"rate_limit": ALWAYS}])
def test_tenants_take_turns_whatever_their_kinds_and_each_keeps_its_order(queue, big, policy):
    backlog = ids(queue.bulk([{"tenant": big, "kind": f"kind{n % 5}", **policy} for n in range(40)]))
    queue.take()
    flood(queue, "b", 3), flood(queue, "c", 1)
    claimed, a = queue.claim(), big or "-"
    assert tenants(claimed) == f"{a}bc{a}b{a}b" + a * 36
    assert [each for each in ids(claimed) if each in backlog] == backlog[1:]


def test_jobs_without_a_tenant_get_their_turn_beside_a_flood(queue):
    flood(queue, "a"), flood(queue, None, 50, queue="elsewhere"), flood(queue, None, 2)
    assert served(queue, 5, queues=["default"]) == "a-a-a"


def test_jobs_without_a_tenant_keep_their_order_when_the_first_tenant_comes(queue):
    older = flood(queue, None, 5)
    flood(queue, "a", 2)
    newer = flood(queue, None, 2)
    assert [job["job_id"] for job in queue.claim() if not job["tenant"]] == older + newer


def test_a_priority_outranks_a_turn(queue):
    flood(queue, "a", 3), flood(queue, "b", 2, priority=1), flood(queue, "c", 2, priority=1)
    assert served(queue, 7) == "aaabcbc"


def test_an_idle_tenant_earns_no_credit(queue):
    queue.add(tenant="b"), queue.add(kind="unserved", tenant="c"), flood(queue, "a", 200)
    queue.finish(*queue.claim(101, kinds=["task"]))
    flood(queue, "b", kind="other")
    assert served(queue, 6, kinds=["task", "other"]) == "ababab"


@pytest.mark.parametrize("how", ["served", "cancelled"])
def test_a_tenant_whose_jobs_have_left_has_no_debt(queue, how):
    flood(queue, "a", 200, kind="first"), flood(queue, "b", 200)
    if how == "served":
        queue.finish(*queue.claim(kinds=["first"]))
    else:
        assert queue.post("/v1/jobs/cancel", {"tenant": "a"})["jobs"] == {"ready": 200}
    flood(queue, "a", 3)
    assert served(queue, 6) == "bababa"


def test_a_tenant_that_submits_one_job_at_a_time_does_not_starve_the_others(queue):
    flood(queue, "a"), queue.add(tenant="b")
    order = ""
    for _ in range(20):
        order += served(queue, 1)
        if order.endswith("b"):
            queue.add(tenant="b")
    assert Counter(order) == {"a": 10, "b": 10}


def test_a_backlog_that_its_rate_limit_holds_back_delays_no_other_job_of_its_tenant(queue):
    flood(queue, "a", rate_limit=HOURLY), flood(queue, "b")
    assert served(queue, 3) == "abb"
    queue.add(tenant="a")
    assert "a" in served(queue, 2)


@pytest.mark.parametrize(
    ("stuck", "policy"),
    [({"kind": "unserved"}, {}), ({"kind": "paced", "rate_limit": HOURLY}, {"rate_limit": ALWAYS})],
)
def test_a_tenants_job_does_not_wait_for_its_backlog_of_a_kind_that_is_stuck(queue, stuck, policy):
    kinds = ["task", "paced"]
    flood(queue, "a", **stuck), flood(queue, "b")
    queue.claim(5, kinds=kinds)
    queue.add(tenant="a", **policy)
    assert "a" in served(queue, 2, kinds=kinds)


def test_tenants_take_turns_at_each_kind_whose_workers_have_their_own_pace(queue):
    queue.bulk([{"tenant": "a", "kind": kind} for kind in ("quick", "slow") * 200])
    flood(queue, "b", 300, kind="quick")
    queue.claim(300, kinds=["quick"]), queue.claim(5, kinds=["slow"])
    queue.add(tenant="b", kind="slow")
    assert "b" in served(queue, 2, kinds=["slow"])


def test_tenants_take_turns_at_a_rate_limit_that_they_share(queue):
    flood(queue, "a", rate_limit=HOURLY), flood(queue, "c")
    queue.finish(*queue.claim(60))
    queue.add(tenant="b", rate_limit=HOURLY)
    order = ""
    for _ in range(3):
        queue.advance(3600)
        order += served(queue, 1)
    assert "b" in order


def test_tenants_take_turns_at_a_concurrency_key_that_they_share(queue):
    flood(queue, "a", concurrency={}), flood(queue, "b", 2, concurrency={})
    assert served(queue, 7) == "aaababa"


def test_turns_stay_fair_after_what_is_known_of_an_empty_line_is_pruned(queue):
    flood(queue, "a"), flood(queue, "a", 3, priority=1)
    queue.finish(*queue.claim(101))
    queue.sweep()
    assert queue.sql("SELECT DISTINCT priority FROM queue_rounds") == [(1,)]
    flood(queue, "b"), flood(queue, "a")
    assert served(queue, 4) == "baba"


def test_a_queue_that_was_empty_does_not_pass_the_older_jobs_of_another(queue):
    queue.add(tenant="a"), queue.run_next()
    older = flood(queue, None, 5, queue="other")
    newer = flood(queue, "a", 5)
    assert ids(queue.claim()) == older + newer


def test_jobs_show_their_tenant_and_are_filtered_by_it(queue):
    plain, own, _ = queue.add(tenant=""), queue.add(tenant=7), queue.add(tenant="8", concurrency={})
    assert (queue.job(plain)["tenant"], queue.job(own)["tenant"]) == (None, "7")
    assert ids(queue.jobs(tenant="7")) == [own]
    assert queue.post("/v1/jobs/cancel", {"tenant": "7", "dry_run": True})["jobs"] == {"ready": 1}


def test_a_blocked_job_names_a_holder_that_cannot_be_claimed(queue):
    group = {"concurrency": {"group": "shared"}}
    queue.post("/v1/queues/held/pause")
    holder, blocked = queue.add(queue="held", **group), queue.add(kind="other", **group)
    assert f"job {holder}, which is ready in the paused queue held" in queue.job(blocked)["reason"]
    queue.post("/v1/queues/held/resume")
    queue.take()
    assert queue.job(blocked)["reason"] is None
