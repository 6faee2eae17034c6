"""Modules."""

import subprocess
from typing import Any

import safetensors.torch
import torch
from torch import nn
from torch.ao import quantization

from support.paths import program
from support.torch_state import (
    assert_not_restored,
    assert_refused,
    assert_same,
    names,
    save,
    save_state,
    state_of,
)


class Tied(nn.Module):
    def __init__(self, tie: bool = True) -> None:
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.module = nn.Sequential(nn.BatchNorm1d(3))  # A name that DDP uses too.
        self.head = nn.Linear(3, 5, bias=False)
        if tie:
            self.head.weight = self.embed.weight
        self.register_buffer("cache", torch.rand(2), persistent=False)
        self.module(torch.rand(4, 3))


class Extra(nn.Linear):
    def __init__(self, extra: Any, accepts: bool = True) -> None:
        super().__init__(2, 2)
        self.extra, self.accepts = extra, accepts

    def get_extra_state(self) -> Any:
        return self.extra

    def set_extra_state(self, state: Any) -> None:
        self.extra = state
        if not self.accepts:
            raise ValueError("not this one")


def test_tied_weights_are_stored_once_and_stay_tied():
    saved, own = Tied(), Tied()
    weight, cache = own.embed.weight, own.cache.clone()
    checkpoint = save(model=saved)
    checkpoint.restore(state_of(model=own))
    assert names(checkpoint) == sorted(f"model/{k}" for k in saved.state_dict() if "head" not in k)
    assert_same(own.state_dict(), saved.state_dict())
    assert own.head.weight is own.embed.weight is weight
    assert_same(own.cache, cache)


def test_views_of_one_buffer_and_empty_tensors_are_not_ties():
    def make() -> nn.Module:
        flat = torch.rand(2, 2)
        views = {"a": flat, "b": flat[0], "c": flat.T, "d": torch.rand(0), "e": torch.rand(0)}
        return nn.ParameterDict({key: nn.Parameter(view) for key, view in views.items()})

    saved, own = make(), make()
    checkpoint = save(model=saved)
    checkpoint.restore(state_of(model=own))
    assert len(names(checkpoint)) == 5
    assert_same(own.state_dict(), saved.state_dict())


def test_safetensors_loads_an_export():
    def make(extra: Any) -> nn.Module:
        return nn.Sequential(Tied().bfloat16(), Extra(extra))

    saved, own = make({"n": 1}), make(None)
    checkpoint = save(model=torch.compile(saved), other=torch.rand(1))
    command = [program("baton"), "export", checkpoint.path(), "-o", "m.safetensors"]
    subprocess.run(command, check=True, timeout=60)
    del own[1], saved[1]
    tensors = safetensors.torch.load_file("m.safetensors")
    missing, unexpected = own.load_state_dict(tensors, strict=False)
    assert not missing
    assert sorted(unexpected) == ["1.bias", "1.weight"]
    assert_same(own.state_dict(), saved.state_dict())


def test_wrappers_leave_no_trace_in_the_keys():
    def wrapped() -> nn.Module:
        inner = nn.Sequential(torch.compile(nn.DataParallel(Tied())))
        return torch.compile(nn.DataParallel(inner))

    saved, bare, own = wrapped(), nn.Sequential(Tied()), wrapped()
    checkpoint = save(model=saved)
    assert names(checkpoint) == names(save(model=bare))
    for model in (bare, own):
        checkpoint.restore(state_of(model=model))
        assert_same([*model.state_dict().values()], [*saved.state_dict().values()])


def test_missing_and_unexpected_keys_are_named():
    tied, untied = save(model=Tied()), save(model=Tied(tie=False))
    assert_not_restored(tied, 'the checkpoint lacks "head.weight"', model=Tied(tie=False))
    assert_not_restored(untied, '"head.weight" differ there, but are tied', model=Tied())
    assert_not_restored(save(model=nn.Linear(2, 2)), 'lacks "bias"', model=nn.Linear(2, 2, False))
    assert_not_restored(tied, '"model/embed.weight"', "float64", model=Tied().double())
    assert_not_restored(save(model=Extra(1)), 'lacks "_extra_state"', model=nn.Linear(2, 2))
    assert_not_restored(save(model=nn.Linear(2, 2)), 'lacks "_extra_state"', model=Extra(1))


def test_another_value_under_its_name_is_not_unexpected():
    notes = {"n": 0}
    checkpoint = save_state(state_of(model=Tied()).replicated("model/notes", {"n": 1}))
    checkpoint.restore(state_of(model=Tied()).replicated("model/notes", notes))
    assert notes == {"n": 1}


def test_extra_state_comes_back():
    for extra in ({"n": 3, "seen": [torch.rand(2)]}, torch.arange(5), "text", None):
        saved, own = Extra(extra), Extra(torch.arange(2))
        save(model=nn.Sequential(saved)).restore(state_of(model=nn.Sequential(own)))
        assert_same(own.state_dict(), saved.state_dict())


def test_a_load_that_fails_changes_nothing():
    def fail(*_: object) -> None:
        raise KeyError("from a hook")

    checkpoint = save(a=Extra(1), b=Extra(2), c=nn.Linear(2, 2))
    assert_not_restored(checkpoint, '"b"', "not this one", a=Extra(3), b=Extra(4, accepts=False))
    hooked = nn.Linear(2, 2)
    hooked.register_load_state_dict_post_hook(fail)
    assert_not_restored(checkpoint, '"c"', "from a hook", a=Extra(3), c=hooked)


def test_hooks_that_give_copies_are_followed():
    def make() -> nn.Module:
        def widen(_: nn.Module, values: dict[str, Any], *__: object) -> None:
            values["weight"] = values["weight"].double()

        model = nn.Linear(2, 2)
        model.register_state_dict_post_hook(widen)
        return model

    saved, own = make(), make()
    save(model=saved).restore(state_of(model=own))
    assert_same(own.weight, saved.weight)


def test_a_state_follows_tensors_that_were_replaced():
    saved, own = nn.Linear(2, 2), nn.Linear(2, 2).bfloat16()
    state = state_of(model=saved)
    save_state(state)
    saved.bfloat16().weight = nn.Parameter(torch.rand(2, 2).bfloat16())
    save_state(state).restore(state_of(model=own))
    assert_same(own.state_dict(), saved.state_dict())


def test_a_hook_that_rounds_does_not_touch_the_weights_of_a_refused_restore():
    def narrow(_: nn.Module, values: dict[str, Any], *__: object) -> None:
        values["weight"] = values["weight"].bfloat16()

    for saved, own in ((nn.Linear(2, 2), nn.Linear(2, 2)), (Extra(1), Extra(2))):
        for model in (saved, own):
            model.register_state_dict_post_hook(narrow)
        checkpoint, before = save(a=saved, b=torch.rand(2)), own.weight.detach().clone()
        assert_not_restored(checkpoint, '"b"', a=own, b=torch.rand(3))
        assert_same(own.weight.detach(), before)
        checkpoint.restore(state_of(a=own))
        assert_same(own.state_dict(), saved.state_dict())


def test_buffers_that_have_grown_load_as_load_state_dict_would():
    def make() -> nn.Module:
        model = nn.Sequential(nn.Linear(3, 4))
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        return quantization.prepare_qat(model)

    saved, own = make(), make()
    saved(torch.rand(5, 3))
    checkpoint = save(model=saved, other=torch.rand(2))
    assert_not_restored(checkpoint, '"other"', model=own, other=torch.rand(3))
    checkpoint.restore(state_of(model=own))
    assert_same(own.state_dict(), saved.state_dict())

    saved, own = nn.BatchNorm1d(2, affine=False), nn.BatchNorm1d(3, affine=False)
    assert_not_restored(save(model=saved), '"model"', "running_mean", model=own)


class Total(nn.Module):
    """Keeps its values as a metric of torchmetrics does."""

    def __init__(self) -> None:
        super().__init__()
        self.total, self.seen, self._update_count = torch.zeros(()), [], 0
        self._defaults = {"total": torch.zeros(()), "seen": []}
        self._persistent = {"total": False, "seen": False}


def test_a_metrics_values_come_back_although_its_state_dict_is_empty():
    saved = Total()
    assert names(save(metric=saved, x=torch.rand(1))) == ["x"]
    saved.total, saved.seen, saved._update_count = torch.tensor(3), [torch.rand(2)], 1
    for wrap in (lambda metric: metric, lambda metric: nn.Sequential(nn.Linear(1, 1), metric)):
        own = Total()
        save(metric=wrap(saved)).restore(state_of(metric=wrap(own)))
        assert_same([own.total, own.seen, own._update_count], [saved.total, saved.seen, 1])


def test_another_module_that_hides_all_its_tensors_is_refused():
    module = nn.Module()
    state_of(plain=module)
    module.register_buffer("total", torch.zeros(1), persistent=False)
    assert_refused(lambda: state_of(meter=module), '"meter"', '"total"', "state_dict is empty")
