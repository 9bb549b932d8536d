"""The corruptions and the three stages."""

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot

import bishop
from bishop_sw.graph import nodes
from bishop_sw.methods.pafs import corruptions, stages
from bishop_sw.methods.pafs.bases import principal_basis, residual_basis
from bishop_sw.methods.pafs.descent import Examples
from bishop_sw.models.pafs_head import Head, zero_linear

# Frame t has one event, in column t: where it ends up shows what became of the frame.
MARKED = np.tile(np.eye(16, dtype=np.uint8).reshape(1, 16, 1, 1, 16), (400, 1, 1, 1, 1))


def corrupted(name, x=MARKED):
    return corruptions.DOMAINS[name](x, np.random.RandomState(0))[:, :, 0, 0]


def test_drop_empties_five_consecutive_frames_anywhere():
    empty = corrupted("drop").sum(2) == 0
    first = empty.argmax(1)
    assert set(first) == set(range(12))
    assert (empty == ((np.arange(16) - first[:, None]) // 5 == 0)).all()
    assert MARKED.sum() == 400 * 16


def test_jitter_moves_each_frame_by_up_to_two_steps_and_loses_no_event():
    moved = corrupted("jitter")
    assert (moved.sum(1) == 1).all()
    assert set((moved.argmax(1) - np.arange(16)).ravel()) == {-2, -1, 0, 1, 2}
    assert set(corrupted("jitter", np.full_like(MARKED, 200)).ravel()) == {0, 200, 255}


def test_speed_takes_every_second_frame_and_pads():
    faster = corrupted("speed")[0]
    assert faster[:8].argmax(1).tolist() == list(range(0, 16, 2)) and not faster[8:].any()


def test_the_scaffold_finds_the_channel_that_tells_the_errors_and_pca_the_loudest():
    generator = torch.Generator().manual_seed(0)
    rates = torch.randn(2000, 4, 12, generator=generator)
    rates[..., 7] *= 3
    errors = torch.stack([rates[:, 0, 2] - rates[:, 3, 2], torch.zeros(2000)], 1)
    basis = residual_basis([rates], [errors])
    assert basis[2, 0].abs() > 0.98
    assert principal_basis([rates], [errors])[7, 0].abs() > 0.98
    torch.testing.assert_close(basis.T @ basis, torch.eye(4))


@pytest.mark.parametrize("helps", [True, False])
def test_the_scale_is_chosen_in_validation_and_may_be_zero(helps):
    labels = torch.arange(64) % 2
    telling = 100 * one_hot(labels).float()

    def domains(inputs, base):
        return dict.fromkeys(corruptions.DOMAINS, Examples(inputs, base, labels))

    useful, misleading = domains(telling, -telling / 1000), domains(-telling, telling / 1000)
    validation, test = (useful, misleading) if helps else (misleading, useful)
    sets = {"training": useful, "validation": validation, "test": test}
    scale, _ = stages.fit_scaled(zero_linear(2, 2), sets, epochs=5)
    assert (scale > 0) == helps


def test_pafs_reads_the_order_that_the_adapter_cannot(robust):
    result = robust.result
    assert result.samples == {"training": 192, "validation": 48, "test": 60}
    assert result.pafs.clean > result.adapter.clean + 0.2
    assert result.pafs.mean > result.adapter.mean + 0.1
    accuracies = list(result.pafs.corruptions.values())
    assert (result.pafs.mean, result.pafs.worst) == pytest.approx(
        (np.mean(accuracies), min(accuracies))
    )


def test_the_test_samples_and_the_controls_change_nothing_in_the_model(backbone, bursts, tmp_path):
    data = {"data": bursts(30), "val_data": bursts(12, 1), "epochs": 2}
    before = backbone().fingerprint()
    for name, controls in ("a", False), ("b", True):
        result = bishop.robustify(
            backbone(), **data, test_data=bursts(9, 2 + controls), controls=controls
        )
        bishop.save_model(result.model, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert backbone().fingerprint() == result.model.fingerprint() == before
    assert backbone().pafs is None

    sizes = {name: control.parameters for name, control in result.controls.items()}
    assert list(sizes) == ["lora", "mlp", "logit_only", "pca", "random"]
    assert sizes["pca"] == sizes["random"] == result.pafs.parameters
    assert (sizes["mlp"], sizes["logit_only"]) == pytest.approx([sizes["pca"]] * 2, rel=0.02)


def test_the_head_has_the_papers_size_at_the_papers_sizes():
    def node(name, channels):
        return nodes.Node(name=name, shape=nodes.Shape(channels, 1, 1), sources=())

    graph = nodes.Graph(
        nodes=(node("wide", 256), node("logits", 12)),
        steps=16,
        precision=nodes.Precision(),
        logit_scale=1,
        readouts=(nodes.Readout("wide", 1),) * 3,
    )
    head = Head(graph, ["a", "b"])
    assert sum(each.numel() for each in head.parameters() if each.requires_grad) == 8796
    assert sum(each.nbytes for each in head.scaffolds.buffers()) == 72 * 1024
