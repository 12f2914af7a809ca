"""What an invited site chose is what it trains with after a restart."""

from pathlib import Path

import pytest

from feddet import FeddetError
from feddet.config.loading import validate
from feddet.wire.home import Home, Membership
from feddet_client.hosting.options import Options

NEW = Membership(run_id="run", name="depot", invited=True, address="old:7700")


def restarted(folder, first, second):
    home = Home(folder)
    home.write_membership(first.kept_in(NEW))
    return second.over(home.membership())


def test_every_choice_is_remembered(tmp_path):
    data = Path("/caf\udce9")  # not UTF-8
    first = Options("new:7700", data, "cpu", 3, {"lorry": "Truck"}, ["Car"], ["Truck"])
    assert vars(restarted(tmp_path, first, Options())) == vars(first) | {"aggregator": None}
    assert Home(tmp_path).membership().address == "new:7700"
    assert restarted(tmp_path, Options(unlabelled=True), Options()).unlabelled


def test_later_choices_add_to_them_or_start_afresh(tmp_path):
    first = Options(data=tmp_path, rename={"lorry": "Truck", "van": "Truck"}, labels=["Truck"])
    more = restarted(tmp_path, first, Options(rename={"van": "Car"}))
    assert (more.rename, more.labels) == ({"lorry": "Truck", "van": "Car"}, ["Truck"])
    afresh = restarted(tmp_path, first, Options(forget=True))
    assert (afresh.data, afresh.rename, afresh.labels) == (tmp_path, {}, [])


def test_what_has_just_been_typed_is_never_overridden_in_silence(tmp_path):
    later = restarted(tmp_path, Options(rename={"Lorry": "Truck"}), Options(background=["lorry"]))
    assert (later.rename, later.background) == ({}, ["lorry"])
    with pytest.raises(FeddetError, match="--forget to train on its labels"):
        restarted(tmp_path, Options(data=tmp_path, unlabelled=True), Options(data=tmp_path / "new"))
    with pytest.raises(FeddetError, match="no such class; did you mean Truck"):
        Options(data=tmp_path, rename={"lorry": "Truk"}).own_share(
            validate({"classes": ["Truck"]}), "a"
        )
