import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from terrain_recon.map.versioned_cache import VersionedCache


class Counting:
    """A cache that lists what it had to make."""

    def __init__(self, size):
        self.cache, self.made = VersionedCache(size), []

    def get(self, key, version):
        assert self.cache.get(key, version, lambda: self.made.append((key, version)) or version) == version


def test_one_thread_keeps_one_version_of_a_key_and_the_least_recently_used_key_goes():
    cache = Counting(size=2)
    for key, version in ("a1", "a2", "b1", "a2", "c1", "a2", "b1", "a1"):
        cache.get(key, version)
    assert ["".join(each) for each in cache.made] == ["a1", "a2", "b1", "c1", "b1", "a1"]


def test_two_threads_do_not_evict_each_others_versions_but_both_take_room():
    cache = Counting(size=2)
    with ThreadPoolExecutor(1) as other:
        for _ in range(3):
            cache.get("a", 1)
            other.submit(cache.get, "a", 2).result()
    assert cache.made == [("a", 1), ("a", 2)]
    cache.get("b", 1)
    cache.get("a", 1)
    assert cache.made[2:] == [("b", 1), ("a", 1)]


def test_a_value_that_one_thread_is_making_is_not_made_again():
    cache, has_begun, may_end = VersionedCache(2), threading.Event(), threading.Event()

    def slowly():
        has_begun.set()
        may_end.wait()
        return "first"

    with ThreadPoolExecutor(2) as threads:
        threads.submit(cache.get, "a", 1, slowly)
        has_begun.wait()
        second = threads.submit(cache.get, "a", 1, lambda: "second")
        may_end.set()
        assert second.result() == "first"


def test_a_value_that_could_not_be_made_is_tried_again():
    cache = VersionedCache(2)
    with pytest.raises(ZeroDivisionError):
        cache.get("a", 1, lambda: 1 / 0)
    assert cache.get("a", 1, lambda: 5) == 5
