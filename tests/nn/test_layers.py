"""The layers that the architectures share."""

import pytest
import torch

from passerby.nn.backbones.resnet import NarrowConv2d
from passerby.nn.backbones.vit import Block
from passerby.nn.config import ViTConfig
from passerby.nn.layers.heads import AttributeHead
from passerby.nn.layers.lora import LoRALinear
from passerby.nn.layers.patch_embed import PatchEmbed, drop_patches

VIT = ViTConfig(width=16, depth=2, heads=2, mlp_width=32, patch=8)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("is_grad_enabled", [True, False])
def test_cross_attention_equals_the_query_rows_of_a_standard_block(is_grad_enabled):
    reference = torch.nn.TransformerEncoderLayer(
        16, 2, 32, 0, "gelu", VIT.norm_eps, batch_first=True, norm_first=True
    )
    block = Block(VIT)
    block.qkv.weight = reference.self_attn.in_proj_weight
    block.qkv.bias = reference.self_attn.in_proj_bias
    block.out = reference.self_attn.out_proj
    block.fc1 = reference.linear1
    block.fc2 = reference.linear2
    torch.nn.init.normal_(block.qkv.bias)
    tokens_BND = torch.randn(3, 7, 16)
    shared_queries_1MD = torch.randn(1, 4, 16)
    expected = reference(torch.cat([tokens_BND, shared_queries_1MD.expand(3, 4, 16)], dim=1))[:, 7:]
    with torch.set_grad_enabled(is_grad_enabled):
        actual = block.cross_attend(shared_queries_1MD, block.project_key_values(tokens_BND))
        torch.testing.assert_close(actual, expected)

        # Per-sample queries, with keys and values that all samples share.
        queries_BMD = torch.randn(3, 4, 16)
        sample_tokens_BND = tokens_BND[:, :5]
        shared_tokens_1ND = tokens_BND[:1, 5:]
        sequence = [sample_tokens_BND, shared_tokens_1ND.expand(3, 2, 16), queries_BMD]
        actual = block.cross_attend(
            queries_BMD,
            block.project_key_values(sample_tokens_BND),
            block.project_key_values(shared_tokens_1ND),
        )
        torch.testing.assert_close(actual, reference(torch.cat(sequence, dim=1))[:, 7:])


def test_the_head_matches_equation_4_before_and_after_folding():
    head = AttributeHead(3, 8, batch_norm=True)
    tokens_BMD = torch.randn(6, 3, 8)
    torch.nn.init.normal_(head.bias)
    logits_BM = head(tokens_BMD)
    for column in range(3):
        scores_B = torch.stack([head.weight[column] @ tokens[column] for tokens in tokens_BMD])
        normalized_B = (scores_B - scores_B.mean()) / (scores_B.var(correction=0) + 1e-5).sqrt()
        expected_B = normalized_B * head.scale[column] + head.bias[column]
        torch.testing.assert_close(logits_BM[:, column], expected_B)
    unfolded_logits_BM = head.eval()(tokens_BMD)
    head.fold_batch_norm()
    assert not list(head.buffers())
    torch.testing.assert_close(head(tokens_BMD), unfolded_logits_BM)


def test_patch_dropout_preserves_position_embeddings_and_the_class_token():
    stem = PatchEmbed((32, 16), 8, 16, class_token=True)
    patches_BND = stem(torch.randn(2, 1, 32, 16, 3))[:, 0]
    all_tokens_BND = stem.prepend_class_token(drop_patches(patches_BND, 1)[0])
    selected_tokens_BND = stem.prepend_class_token(drop_patches(patches_BND, 0.5)[0])
    is_equal_BNN = (selected_tokens_BND[:, :, None] == all_tokens_BND[:, None]).all(dim=-1)
    assert selected_tokens_BND.shape == (2, 5, 16)
    assert is_equal_BNN[:, 0, 0].all()
    assert is_equal_BNN.any(dim=1).sum(dim=1).tolist() == [5, 5]


def test_lora_outputs_and_gradients_equal_those_of_the_merged_matrix():
    layer = LoRALinear(torch.nn.Linear(5, 7), 2, torch.Generator().manual_seed(0))
    torch.nn.init.normal_(layer.up)
    inputs = torch.randn(3, 4, 5, requires_grad=True)
    expected = inputs @ (layer.frozen.weight + layer.up @ layer.down).T + layer.frozen.bias

    def compute_gradients(outputs):
        leaves = [inputs, layer.up, layer.down]
        return torch.autograd.grad(outputs.square().sum(), leaves, retain_graph=True)

    for is_training in (True, False):
        actual = layer.train(is_training)(inputs)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(compute_gradients(actual), compute_gradients(expected))


@pytest.mark.slow
def test_drop_path_preserves_the_mean_and_all_rates_share_one_compiled_graph():
    graphs = []
    tokens_1ND = torch.randn(1, 3, 16)

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    for keep_probability in (0.5, 0.7, 0.9):
        block = Block(VIT).requires_grad_(False)
        block.fc2.weight.zero_()
        block.fc2.bias.zero_()
        residual_1ND = block(tokens_1ND) - tokens_1ND
        block.keep_probability = torch.tensor(keep_probability)
        block.compile(backend=record_graph)
        residuals_BND = block(tokens_1ND.expand(2000, -1, -1)) - tokens_1ND
        is_active_B = residuals_BND.flatten(1).any(dim=1)
        assert is_active_B.float().mean() == pytest.approx(keep_probability, abs=0.04)
        actual = residuals_BND[is_active_B]
        torch.testing.assert_close(actual, (residual_1ND / keep_probability).expand_as(actual))
    assert len(graphs) == 1


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(4, 2), (7, 3), (8, 4), (2, 4), (16, 8)])
def test_a_narrow_convolution_equals_a_plain_one(size, stride):
    torch.manual_seed(0)
    layer = NarrowConv2d(3, 5, 3, stride, padding=1, bias=False).double()
    features = torch.randn(32, 3, *size, dtype=torch.float64, requires_grad=True)
    outputs = layer(features), torch.conv2d(features, layer.weight, stride=stride, padding=1)
    gradients = [torch.autograd.grad(y.sin().sum(), (features, layer.weight)) for y in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients)
