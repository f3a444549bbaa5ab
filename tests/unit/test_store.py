"""A store never goes back behind our own writes."""

import pytest

from gpu_control_plane.kube.objects import Object, ObjectMeta, key_of, with_metadata
from gpu_control_plane.runtime.store import Store
from tests.support.world import NOW


def obj(name, version, uid="1"):
    return Object(ObjectMeta(name, uid=name + uid, resource_version=str(version)))


@pytest.fixture
def store():
    store = Store()
    store.replace([obj("a", 1)], version=1)
    return store


def test_a_lagging_watch_does_not_undo_our_write(store):
    store.wrote(obj("a", 3))
    store.observe(obj("a", 2))
    assert list(store) == [obj("a", 3)]
    store.observe(obj("a", 4))
    assert list(store) == [obj("a", 4)]


def test_a_late_answer_does_not_undo_what_the_watch_brought(store):
    store.observe(obj("a", 3), gone=True)
    store.wrote(obj("a", 2))
    assert list(store) == []


def test_a_lagging_watch_does_not_revive_what_we_deleted_nor_drop_its_successor(store):
    store.deleted(obj("a", 1))
    store.observe(obj("a", 2))
    assert list(store) == []
    store.wrote(obj("a", 4, uid="2"))
    store.observe(obj("a", 3), gone=True)
    assert list(store) == [obj("a", 4, uid="2")]


def test_an_object_that_a_finalizer_holds_comes_back(store):
    terminating = with_metadata(obj("a", 2), deletion_timestamp=NOW)
    store.deleted(obj("a", 1))
    store.observe(terminating)
    assert list(store) == [terminating]


def test_a_list_keeps_the_writes_that_it_raced_with(store):
    store.begin_list()
    store.wrote(obj("b", 6))
    store.deleted(obj("a", 1))
    store.replace([obj("a", 1), obj("c", 5)], version=5)
    assert {o.metadata.name for o in store} == {"b", "c"}


def test_a_list_overrules_earlier_writes_even_if_versions_went_back(store):
    store.wrote(obj("b", 100))
    store.deleted(obj("a", 1))
    store.begin_list()
    store.replace([obj("a", 1)], version=2)
    assert list(store) == [obj("a", 1)]
    assert list(store.index(key_of).groups()) == ["a"]


def test_every_handler_hears_of_each_change(store):
    first, second = [], []
    store.add_handler(lambda *change: first.append(change))
    store.add_handler(lambda *change: second.append(change))
    labelled = with_metadata(obj("a", 3), labels={"team": "vision"})
    store.observe(obj("a", 2))  # Only its version differs.
    store.observe(labelled)
    store.observe(obj("a", 4), gone=True)
    assert first == second == [(obj("a", 2), labelled), (labelled, None)]


def test_an_index_follows_an_object_from_group_to_group(store):
    by_team = store.index(lambda o: o.metadata.labels.get("team", ""))
    assert not by_team.groups(), "an object with no team is in no group"
    store.observe(labelled := with_metadata(obj("a", 2), labels={"team": "vision"}))
    assert (list(by_team.groups()), by_team.first("vision")) == (["vision"], labelled)


def test_only_events_up_to_our_latest_write_are_skipped(store):
    store.wrote(obj("a", 5))
    assert store.skip_own_write("a", 4)
    assert not store.skip_own_write("a", 6)
    assert not store.skip_own_write("b", 5)
    assert (store.is_ahead, store.skip_own_write("a", 5), store.is_ahead) == (True, True, False)
    assert (store.version, store.get("a")) == (5, obj("a", 5))
