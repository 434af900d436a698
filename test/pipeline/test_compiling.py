from terrain_recon.runtime import compiling


def test_compiling_is_told_every_few_seconds_and_the_time_between_is_left_out(monkeypatch):
    told, clock = [], iter([0, 1, 100, 101, 106, 107, 200, 205])
    monkeypatch.setattr(compiling, "listeners", [told.append])
    monkeypatch.setattr(compiling, "time", type("Clock", (), {"monotonic": clock.__next__}))
    notices = compiling.Notices()
    for step in "()(())()":
        notices.begin() if step == "(" else notices.end(is_kernel=True)
    assert [text.split(": ")[1] for text in told] == ["2 in 7 s", "4 in 13 s"]
