"""Names and options that cannot work."""

from pathlib import Path

import pytest

from support import cli


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --backbone restnet18", "Did you mean 'resnet18'"),
        ("run --augmenter omgea", "Did you mean 'omega'"),
        ("run --set head.hiden=3", "Did you mean 'head.hidden'"),
        ("run --set haed.hidden=3", "Did you mean 'head'"),
        ("run --protocol 5-fold", "Did you mean '5fold'"),
        ("run --backbon dit", "--backbone"),
        ("leaderbord", "Did you mean 'leaderboard'"),
        ("run --set head.hidden=wide", "head.hidden cannot be 'wide'"),
        ("run --set head.hidden=0", "at least 1"),
        ("run --set train.lr=nan", "train.lr cannot be"),
        ("run --seeds 0", "from 1"),
        ("run --seeds 1000000000", "to 1,000"),
        ("run --set backbone.size=20000", "at most"),
        ("run --backbone pixels --set backbone.size=20000", "at most"),
        ("run --set head.hidden=1000000000", "at most"),
        ("run --name caf\udce9", "one line of UTF-8 text"),
        ("run --name two\nlines", "one line of UTF-8 text"),
        ("run --dataset scut-fbp5500", "SCUT-FBP5500-Database-Release"),
        ("run --dataset mebeauty --data-dir nowhere", "original_images/"),
        ("run --data-dir .", "--data-dir would be ignored"),
        ("run --head ridge --tune full", "use a trainable head"),
        ("run --head ridge --set train.epochs=3", "would have no effect"),
        ("run --preset paper", "backbone.corpus"),
        ("run --backbone pixels --augmenter omega --preset paper", "auxiliary"),
        ("run --backbone pixels --augmenter gan --set augmenter.ratio=25", "25%"),
        ("run --backbone pixels+pixels", "twice"),
        ("run --device cuda", "no device 'cuda'"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(arguments, message):
    outcome = cli(*arguments.split(" "), fails=True)
    assert message in outcome.stderr
    assert not outcome.stdout
    assert not Path("results").exists()
