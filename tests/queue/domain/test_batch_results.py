from bridge.jobs.wire import ResultPage
from bridge.queue.storage import retention
from tests.support.queue import ids

MONTH = 30 * 86_400


def create(queue, count, **fields):
    jobs = [{"kind": "task", "args": {"n": n}} for n in range(count)]
    batch = queue.expect(202, "POST", "/v1/batches", {"jobs": jobs, **fields})
    return f"/v1/batches/{batch['batch_id']}/results"


def test_results_come_page_by_page_in_the_order_of_joining(queue, monkeypatch):
    monkeypatch.setattr("bridge.queue.storage.reading.MAX_REQUEST_BYTES", 1000)
    _, path, _ = (create(queue, count) for count in (1, 4, 1))
    _, large, failed, small = queue.claim(4)
    queue.finish(large, result="x" * 1000)
    queue.fail(failed, retry=False, error_type="KeyError")
    queue.finish(small, result=[1])
    pages, cursor = [], ""
    while cursor is not None:
        page = ResultPage(**queue.read(path, limit=2, cursor=cursor))
        pages.append([(each.args["n"], each.status, each.result, each.error_type) for each in page.results])
        cursor = page.next_cursor
    assert pages == [
        [(0, "succeeded", "x" * 1000, None)],
        [(1, "failed", None, "KeyError"), (2, "succeeded", [1], None)],
        [(3, "ready", None, None)],
    ]
    assert queue.read(create(queue, 0)) == {"results": [], "next_cursor": None}
    queue.expect(404, "GET", "/v1/batches/none/results")
    assert "cursor" in queue.expect(422, "GET", f"{path}?cursor=x")["detail"]


def test_results_are_kept_for_as_long_as_a_callback_may_read_them(queue):
    def results_after_a_month():
        queue.advance(MONTH)
        queue.sweep()
        return ids(queue.read(path)["results"])

    path = create(queue, 2, on_finish={"kind": "report"})
    members = queue.claim()
    queue.finish(*members)
    assert results_after_a_month() == ids(members)
    queue.fail(callback := queue.take(), retry=False)
    assert results_after_a_month() == ids(members)
    queue.post(f"/v1/jobs/{callback['job_id']}/retry")
    queue.run_next()
    queue.advance(MONTH)
    queue.sweep()
    queue.expect(404, "GET", path)
    assert queue.jobs() == queue.sql("SELECT seq FROM queue_callbacks") == []


def test_a_sweep_passes_the_jobs_that_a_batch_keeps_and_seldom_reads_them_again(queue, monkeypatch):
    monkeypatch.setattr(retention, "MAX_JOBS", 2)
    path = create(queue, 9, on_finish={"kind": "report"})
    members = queue.claim(9)
    for member in members:
        queue.bulk([{"kind": "loose"}] * 3)
        queue.finish(member, *queue.claim(kinds=["loose"]))
        queue.advance(1)
    queue.fail(callback := queue.take(), retry=False)
    queue.advance(MONTH)
    queue.sweep()
    assert ids(queue.read(path)["results"]) == ids(members) and queue.jobs(kind="loose") == []
    queue.expect(200, "DELETE", f"/v1/jobs/{callback['job_id']}")
    queue.advance(60)
    queue.sweep()
    queue.expect(404, "GET", path)
    assert len(queue.jobs()) == 9
    queue.advance(3600)
    queue.sweep()
    assert queue.jobs() == []
