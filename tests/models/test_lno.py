import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.base.documents import read_document
from pdeloom.models.interface import Context
from pdeloom.models.layers import linear
from pdeloom.models.layers.derivatives import derivatives
from pdeloom.models.lno import parts
from pdeloom.models.lno.settings import LnoSettings
from tests.models.plain_lno import PlainLno, in_plain_layout
from tests.support import TINY_LNO, describe


def context(source, start=0):
    count = len(source.fields)
    return Context(source, slice(start, start + count), torch.full((count,), 0.5))


def predict(model, history, source, start=0):
    return model.read(model.step(model.encode(history, context(source, start))))


def paper(preset, **changes):
    return LnoSettings(**read_document(preset, "config")["model"] | changes)


@pytest.mark.parametrize(
    ("preset", "count"), [("lnop-s-paper", 738_497), ("lnop-l-paper", 5_076_481)]
)
def test_paper_models_have_the_authors_parameter_counts(preset, count):
    model = paper(preset).build([describe("w", (64, 64))], 10)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.parametrize("chunk", [1, 1 << 19])
@pytest.mark.parametrize("fields", ["u", "uv"])
def test_the_rewritten_model_is_the_papers(fields, chunk, monkeypatch):
    monkeypatch.setattr(parts, "_CHUNK_VALUES", chunk)
    torch.manual_seed(0)
    source = describe("w", (8, 4), fields)
    model = paper("lnop-s-paper", tokens=6, width=16, depth=2).build([source], 10).double()
    for parameter in model.parameters():
        # Large enough that the scores are far from uniform.
        parameter.data.normal_(0, 0.4)
    plain = PlainLno(6, 16, 2, len(fields)).double()
    plain.load_state_dict(in_plain_layout(model, model.state_dict()))
    history = torch.randn(3, 10, len(fields), 8, 4, dtype=torch.float64)
    coordinates = torch.cartesian_prod((torch.arange(8) + 0.5) / 8, (torch.arange(4) + 0.5) / 4)

    ours = predict(model, history, source).flatten(2).mT
    theirs = plain(coordinates.double().repeat(3, 1, 1), history.flatten(3).flatten(1, 2).mT)
    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)
    weights = torch.randn_like(ours)
    ((ours + theirs) * weights).sum().backward()
    found = in_plain_layout(model, {name: p.grad for name, p in model.named_parameters()})
    expected = {name: p.grad for name, p in plain.named_parameters()}
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)


@given(
    shape=st.lists(st.integers(2, 9), min_size=1, max_size=2).map(tuple),
    fields=st.sampled_from(["u", "uvw"]),
    history=st.integers(1, 3),
    boundary=st.sampled_from(["periodic", "wall"]),
)
def test_every_parameter_gets_a_gradient_on_any_grid(shape, fields, history, boundary):
    torch.manual_seed(0)
    source = describe("b", shape, fields, boundary)
    model = LnoSettings(**TINY_LNO).build([describe("a", (4, 4), "pq"), source], history)
    frame = predict(model, torch.randn(2, history, *source.frame_shape), source, start=2)
    assert frame.shape == (2, *source.frame_shape)
    frame.square().sum().backward()
    for name, parameter in model.named_parameters():
        assert 0 < parameter.grad.abs().sum() < torch.inf, name
    assert not model.branch.fields.table.grad[:2].any()


def test_a_sample_does_not_depend_on_its_batch():
    source = describe("a", (6, 10), "uv")
    model, history = LnoSettings(**TINY_LNO).build([source], 2), torch.randn(3, 2, 2, 6, 10)
    torch.testing.assert_close(
        predict(model, history, source)[1:2], predict(model, history[1:2], source)
    )


@pytest.mark.parametrize("size", [16, 32, 64])
def test_derivatives_mean_the_same_on_any_grid(size):
    grid = describe("a", (size,)).grid
    angle = 2 * torch.pi * torch.arange(size) / size
    first, second, *absent = derivatives(angle.sin()[None, None], grid, trained=(32,))[0, :, 0]
    step = 2 * torch.pi / 32
    torch.testing.assert_close(first, 2 * step * angle.cos(), atol=0.06 * step, rtol=0)
    torch.testing.assert_close(second, -(step**2) * angle.sin(), atol=0.02 * step**2, rtol=0)
    assert not torch.stack(absent).any()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize(("inner", "columns"), [(24, 40), (40, 24)])
def test_the_onednn_product_is_a_matrix_product(inner, columns, monkeypatch):
    monkeypatch.setattr(linear, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "_WORTHWHILE", 0)
    shapes = [(3, 7, inner), (inner, columns), (columns,)]
    a, b, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, theirs = linear.matmul(a, b, bias), a @ b + bias
    found, expected = (torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, theirs))
    torch.testing.assert_close((ours, *found), (theirs, *expected), atol=1e-3, rtol=1e-4)
