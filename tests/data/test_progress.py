import sys

from planish.data import progress


def test_quick_work_prints_nothing_to_a_log(capsys):
    assert list(progress.track("abc", "Counting")) == ["a", "b", "c"]
    assert capsys.readouterr() == ("", "")


def test_long_work_is_logged_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", -1)
    list(progress.track("ab", "Counting"))
    assert capsys.readouterr() == ("", "Counting: 0 of 2\nCounting: 1 of 2\n")


def test_a_terminal_gets_bars_that_nest(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    pairs = [a + b for a in progress.track("ab", "Outer [x]") for b in progress.track("c", "Inner")]
    printed = capsys.readouterr()
    assert (pairs, printed.out) == (["ac", "bc"], "")
    assert "Outer [x]" in printed.err
