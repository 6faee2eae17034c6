"""What baton export and baton average write loads into the plain model."""

import pytest
import torch
from safetensors.torch import load_file, load_model
from torch import nn
from torch.optim.swa_utils import AveragedModel

from baton import Checkpoint, Refusal, State
from baton._import._command import import_checkpoint
from support.command import baton, error_line
from support.torch_state import assert_same, save, state_of


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.module = nn.Linear(3, 3)  # No wrapper's name.
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("brain", torch.randn(9).bfloat16())


class Complex(Plain):
    def __init__(self, dtype=torch.complex64):
        super().__init__()
        self.mix = nn.Linear(3, 2, dtype=dtype)
        self.register_buffer("phase", torch.randn((), dtype=dtype))
        self.register_buffer("pairs", torch.randn(3, 2))


class Tied(Complex):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)
        self.head.weight = self.module.weight
        self.again, self.once_more = self.mix, self.mix


def exported(path, *words):
    outcome = baton("export", path, "-o", "model.safetensors", *words)
    assert (outcome.code, outcome.stderr) == (0, "")
    return "model.safetensors"


def assert_loads(file, model):
    fresh = type(model)()
    fresh.load_state_dict(load_file(file))
    assert_same(fresh.state_dict(), model.state_dict())
    fresh = type(model)()
    # load_model counts the other names of a tied weight as unexpected.
    missing, _ = load_model(fresh, file, strict=not isinstance(model, Tied))
    assert not missing
    assert_same(fresh.state_dict(), model.state_dict())


WRAPPERS = {
    "none": lambda model: model,
    "compiled": lambda model: torch.compile(model, backend="eager"),
    "parallel": nn.DataParallel,
    "averaged": AveragedModel,
    "nested": lambda model: AveragedModel(nn.DataParallel(torch.compile(model, backend="eager"))),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", [Plain, Complex, Tied])
def test_an_export_loads_into_the_plain_model(kind, wrapper):
    model = kind()
    checkpoint = save(ema=WRAPPERS[wrapper](model))
    assert_loads(exported(checkpoint.path(), "--prefix", "ema"), model)


def test_what_is_read_has_a_tied_weight_under_each_name_and_loads():
    model, fresh = Tied(), Tied()
    checkpoint = Checkpoint.write("c", state_of(model=model))
    values = checkpoint.read("model")
    assert list(checkpoint.read("model/head.weight")) == ["model/head.weight"]
    assert values["model/head.weight"] is values["model/module.weight"]
    fresh.load_state_dict({k.removeprefix("model/"): torch.tensor(v) for k, v in values.items()})
    assert_same(fresh.state_dict(), model.state_dict())


def test_tied_weights_that_were_written_under_each_name_restore_unless_they_differ():
    def make():
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[1].weight = model[0].weight
        return model

    def written(folder, values):
        state = State()
        for name, value in values.items():
            state.replicated(name, value)
        return Checkpoint.write(folder, state)

    model, fresh = make(), make()
    values = Checkpoint.write("c", state_of(model=model)).read()
    written("same", values).restore(state_of(model=fresh))
    assert_same(fresh.state_dict(), model.state_dict())
    other = written("other", values | {"model/1.weight": values["model/1.weight"] + 1})
    with pytest.raises(Refusal, match="differ there, but are tied in this program"):
        other.restore(state_of(model=fresh))


def test_an_export_from_ddp_loads(tmp_path):
    model = Tied()
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        checkpoint = save(model=nn.parallel.DistributedDataParallel(model))
    finally:
        torch.distributed.destroy_process_group()
    assert_loads(exported(checkpoint.path()), model)


def test_an_import_keeps_what_an_export_needs(tmp_path):
    torch.save((model := Tied()).state_dict(), "model.pt")
    import_checkpoint(tmp_path / "model.pt", tmp_path / "imported")
    assert_loads(exported("imported"), model)


def test_transformers_loads_tied_weights_and_ties_them(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.config.save_pretrained(tmp_path)
    exported(Checkpoint.write("c", state_of(model=model)).path())
    loaded = GPT2LMHeadModel.from_pretrained(tmp_path, local_files_only=True)
    assert_same(loaded.state_dict(), model.state_dict())
    assert loaded.lm_head.weight is loaded.transformer.wte.weight


def test_complex128_is_refused_and_the_advice_works():
    wide = Checkpoint.write("wide", state_of(model=Complex(torch.complex128)))
    assert "only complex64" in error_line(baton("export", "wide", "-o", "model.safetensors"))
    wide.restore(state := state_of(model=(model := Complex())), cast=True)
    assert_loads(exported(Checkpoint.write("narrow", state).path()), model)


def test_an_average_restores_and_exports():
    models = [Tied() for _ in range(3)]
    for number, model in enumerate(models):
        model.norm.num_batches_tracked += number
        Checkpoint.write(f"c{number}", state_of(model=model))
    assert baton("average", "c0", "c1", "c2", "--to", "mean").code == 0

    mean = Tied()
    Checkpoint.open("mean").restore(state_of(model=mean))
    for key, tensor in mean.state_dict().items():
        each = torch.stack([model.state_dict()[key] for model in models])
        wide = each.to(torch.promote_types(each.dtype, torch.float64))
        expected = each[-1] if tensor.dtype == torch.int64 else (wide.sum(0) / 3).to(each.dtype)
        assert_same(tensor, expected, key)
    assert_loads(exported("mean"), mean)
