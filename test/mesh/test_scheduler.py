import math

from terrain_recon.mesh.quadtree import QuadNode, TileQuadtree
from terrain_recon.mesh.scheduler import JobKind, JobQueue, MeshJob, TokenBucket


def job(kind, x):
    return MeshJob(kind, "terrain", QuadNode(0, x, 0))


def ready_at(queue, now, position=(0.5, 0.5), ignore_holds=False):
    queue.advance(now, position, ignore_holds)
    return list(queue.ready())


def queue_of(*jobs):
    queue = JobQueue()
    queue.advance(0.0, (0.5, 0.5), ignore_holds=False)
    for each in jobs:
        queue.add(each)
    return queue


def test_jobs_of_one_age_run_nearest_first_and_by_the_weight_of_their_kind():
    wanted = [job(JobKind.MESH, 1), job(JobKind.RESEND, 1), job(JobKind.REBUILD, 1), job(JobKind.MESH, 9)]
    assert ready_at(queue_of(*wanted[::-1]), 0.1) == wanted


def test_a_far_job_that_has_waited_long_passes_a_new_one_nearby():
    queue = queue_of(far := job(JobKind.MESH, 4))
    queue.advance(60.0, (0.5, 0.5), ignore_holds=False)
    queue.add(near := job(JobKind.MESH, 2))
    assert list(queue.ready()) == [far, near]


def test_a_refresh_is_held_longer_far_away_but_not_for_ever_nor_once_the_map_rests():
    queue = queue_of(near := job(JobKind.REFRESH, 1), far := job(JobKind.REFRESH, 100))
    assert ready_at(queue, 1.0) == []
    assert ready_at(queue, 1.1, ignore_holds=True) == [near, far]
    assert ready_at(queue, 3.0) == [near]
    assert ready_at(queue, 21.0) == [near, far]


def test_a_check_right_beside_the_vehicle_may_run_early_but_is_not_urgent_yet():
    queue = queue_of(near := job(JobKind.CHECK, 2), beside := job(JobKind.CHECK, 1))
    assert ready_at(queue, 0.3) == [beside]
    assert not queue.is_urgent(beside)
    assert ready_at(queue, 0.6) == [beside, near]
    assert queue.is_urgent(near)


def test_a_job_that_was_once_near_stays_urgent_and_passes_that_on():
    queue = queue_of(check := job(JobKind.CHECK, 0))
    for now in (1.0, 2.0):
        ready_at(queue, now, position=(9.0, 0.5))
    queue.add_follow_up(mesh := job(JobKind.MESH, 0), check)
    queue.add(other := job(JobKind.MESH, 1))
    assert (queue.is_urgent(mesh), queue.is_urgent(other)) == (True, False)


def test_the_token_bucket_carries_a_debt_and_saves_up_only_a_burst():
    bucket = TokenBucket()
    bucket.refill(1000, now=0.0)
    burst = bucket.tokens
    bucket.tokens -= burst + 2000
    bucket.refill(1000, now=1.5)
    assert math.isclose(bucket.tokens, -500)
    bucket.refill(1000, now=100.0)
    assert 0 < bucket.tokens == burst < 1000


def test_a_quadtree_node_is_occupied_until_its_last_tile_goes():
    quadtree = TileQuadtree()
    for key in ((-1, -1), (-4, -3)):
        quadtree.add(key)
    quadtree.remove((-1, -1))
    assert [QuadNode(level, -1, -1) in quadtree for level in range(3)] == [False, False, True]
    quadtree.remove((-4, -3))
    assert not quadtree.roots
