from tests.support.queue import ids

ONE = {"key": "a", "limit": 1}


def test_keep_retains_the_first_arguments_and_time(queue):
    first = queue.add(coalesce={"key": "a"}, args={"n": 1}, delay=10)
    again = queue.submit(coalesce={"key": "a"}, args={"n": 2}, queue="elsewhere")
    assert (again["job_id"], again["outcome"], again["status"]) == (first, "coalesced", "scheduled")
    queue.add(coalesce={"key": "b"}, delay=60)
    queue.add(coalesce={"key": "a"}, delay=60, kind="other")
    queue.advance(10)
    assert [job["args"] for job in queue.claim()] == [{"n": 1}]


def test_replace_takes_the_newest_by_job_order(queue):
    for order in ("9-2", "10-1", "9-30"):
        queue.submit({"X-Job-Order": order}, coalesce={"mode": "replace"}, args={"order": order})
    assert queue.jobs()[0]["args"] == {"order": "10-1"}
    queue.submit(coalesce={"mode": "replace"}, args={"order": None})
    assert queue.take()["args"] == {"order": None}


def test_collect_lists_every_call_until_it_is_full(queue):
    calls = [{"coalesce": {"mode": "collect", "max_calls": 3}, "args": {"n": n}} for n in range(7)]
    queue.submit(**calls[0])
    queue.submit(**calls[1])
    queue.bulk(calls[2:])
    assert [[call["n"] for call in job["calls"]] for job in queue.claim()] == [[0, 1, 2], [3, 4, 5], [6]]


def test_collect_is_also_full_at_the_size_of_a_request(any_queue):
    call = {"coalesce": {"mode": "collect"}, "args": {"blob": "x" * 6 * 2**20}}
    assert [any_queue.submit(**call)["outcome"] for _ in range(3)] == ["created", "coalesced", "created"]


def test_the_key_frees_when_its_job_starts_is_cancelled_or_is_shed(queue):
    call = {"coalesce": {}, "concurrency": ONE}
    queue.add(**call)
    queue.take()
    queue.post(f"/v1/jobs/{queue.add(**call)}/cancel")
    assert queue.submit(**call | {"concurrency": ONE | {"max_blocked": 0}})["outcome"] == "dropped"
    assert queue.add(**call) == queue.submit(**call)["job_id"]


def test_a_retry_neither_holds_nor_frees_the_key(queue):
    queue.add(coalesce={}, retry_delay=0)
    queue.fail(queue.take())
    holder = queue.add(coalesce={})
    queue.run_next()
    assert queue.submit(coalesce={})["job_id"] == holder


def test_debounce_waits_for_quiet_but_no_longer_than_max_wait(queue):
    policy = {"debounce": 5, "max_wait": 11}
    job_id = queue.add(coalesce=policy)
    for _ in range(2):
        queue.advance(4)
        assert queue.submit(coalesce=policy)["status"] == "scheduled"
    queue.advance(2.9)
    assert queue.claim() == []
    queue.advance(0.2)
    assert queue.submit(coalesce=policy)["status"] == "ready"
    assert ids(queue.claim()) == [job_id]


def test_debounce_takes_a_due_job_back_and_frees_its_slot(queue):
    call = {"coalesce": {"debounce": 5}, "concurrency": ONE | {"on_conflict": "discard"}}
    debounced = queue.add(**call)
    queue.advance(5)
    other = queue.add(concurrency=ONE)
    queue.submit(**call)
    assert queue.statuses([debounced, other]) == ["scheduled", "ready"]
    queue.advance(5)
    assert queue.status(debounced) == "blocked"


def test_replace_runs_under_the_concurrency_key_of_its_newest_call(queue):
    def call(shop):
        return {"coalesce": {"mode": "replace"}, "concurrency": {"key": shop}, "args": {"shop": shop}}

    queue.add(concurrency={"key": "south"})
    busy = queue.take()
    moved = queue.add(**call("north"))
    behind = queue.add(concurrency={"key": "north"})
    assert queue.submit(**call("south"))["job_id"] == moved
    assert queue.statuses([moved, behind]) == ["blocked", "ready"]
    queue.finish(busy)
    assert [queue.run_next()["args"] for _ in range(2)] == [{}, {"shop": "south"}]
    assert queue.sql("SELECT id FROM queue_slots") == []


def test_replace_runs_under_the_rate_key_of_its_newest_call(queue):
    south, north = ({"rate_limit": {"key": shop, "limit": 1, "per": 60}} for shop in ("south", "north"))
    queue.add(**south)
    queue.run_next()
    moved = queue.add(coalesce={"mode": "replace"}, **north)
    queue.submit(coalesce={"mode": "replace"}, **south)
    assert queue.claim() == []
    queue.advance(60)
    assert ids(queue.claim()) == [moved]


def test_collect_begins_a_new_job_for_a_call_under_another_key(queue):
    shops = ["north", "north", "south", "south"]
    queue.bulk({"coalesce": {"mode": "collect"}, "concurrency": {"key": s}, "args": {"s": s}} for s in shops)
    assert [[call["s"] for call in job["calls"]] for job in queue.claim()] == [shops[:2], shops[2:]]
