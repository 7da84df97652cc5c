"""The engine, on tiny random models of real architectures, against transformers used directly."""

import asyncio
import functools
import random

import pytest

from rollcage.verifier.engine import Engine
from rollcage.verifier.protocol import Request
from tests.support.verifier import serving

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "user", "assistant", *"abcdef"]
TEMPLATE = (
    "<s> {% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    "{{ m.role }} {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
WIDE = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 32}
MODELS = {
    "encoder": ("bert", "right", {**WIDE, "pad_token_id": 0}),
    "no pad token": ("gpt2", "right", {"n_embd": 16, "n_positions": 32}),
    "absolute positions, left": ("gpt2", "left", {"n_embd": 16, "pad_token_id": 0}),
    "rotary, left": ("llama", "left", {**WIDE, "pad_token_id": 0}),
    "pad is the end token": ("llama", "right", {**WIDE, "pad_token_id": 2}),
    "takes no mask": ("fnet", "right", {**WIDE, "pad_token_id": 0}),
}
CHAT = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": "c"}]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Gives an engine on the CPU, and a function that scores one text without it."""
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    @functools.cache
    def load(name):
        kind, side, options = MODELS[name]
        words = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        tokenizer = hf.PreTrainedTokenizerFast(
            tokenizer_object=words,
            padding_side=side,
            chat_template=None if kind == "bert" else TEMPLATE,
        )
        shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": len(WORDS)}
        ids = {"bos_token_id": 1, "eos_token_id": 2}
        # Large weights, so that a wrong token moves the score far.
        config = hf.AutoConfig.for_model(
            kind, num_labels=1, initializer_range=0.5, **shape, **ids, **options
        )
        torch.manual_seed(0)
        model = hf.AutoModelForSequenceClassification.from_config(config).eval()
        folder = tmp_path_factory.mktemp(kind)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)

        def directly(text):
            return model(torch.tensor([tokenizer(text)["input_ids"]])).logits.item()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            return Engine(str(folder), allow_cpu=True), directly

    # More threads only wait for each other on models this small.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield load
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", MODELS)
async def test_batched_scores_equal_those_of_one_text_at_a_time(load, name):
    engine, directly = load(name)
    chance = random.Random(0)
    # Special tokens fall anywhere, the end included.
    texts = [" ".join(chance.choices(WORDS, k=chance.randint(1, 24))) for _ in range(48)]
    async with serving(engine) as pool:
        _, body = await pool.post(input=texts, use_activation=False)
        _, metrics = await pool.get("/metrics")
    scores = [row["probs"][0] for row in body["data"]]
    assert scores == pytest.approx([directly(text) for text in texts], abs=1e-4)
    was_padded = 'kind="padding"} 0.0' not in metrics
    assert was_padded == engine.can_pad == (name != "takes no mask")


async def test_a_text_that_does_not_fit_fails_only_its_own_request(load):
    engine, directly = load("encoder")
    async with serving(engine) as pool:
        inputs = ["a " * 31, "a " * 32, [1, len(WORDS)], [[]]]
        fits, *refusals = await asyncio.gather(*map(pool.score, inputs))
    assert fits == pytest.approx(directly("a " * 31), abs=1e-4)
    for (status, message), cause in zip(refusals, ["33 tokens", "ids", "0 tokens"], strict=True):
        assert status == 400 and cause in message


async def test_a_lone_logit_is_activated_with_a_sigmoid(load):
    import torch

    engine, directly = load("encoder")
    async with serving(engine) as pool:
        _, body = await pool.post(input="a")
    expected = torch.tensor(directly("a")).sigmoid().item()
    assert body["data"][0]["probs"] == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"messages": CHAT}, "<s> user a b </s> assistant c </s>"),
        ({"messages": CHAT[:1], "add_generation_prompt": True}, "<s> user a b </s> assistant"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}] * 2}]},
            "<s> user a a </s>",
        ),
        ({"input": "a b", "add_special_tokens": False}, "a b"),
        ({"input": "a b c", "truncate_prompt_tokens": 2, "truncation_side": "left"}, "<s> c"),
        ({"input": "a b c", "truncate_prompt_tokens": 2}, "<s> a"),
        ({"input": "a " * 99, "truncate_prompt_tokens": -1}, "<s>" + " a" * 31),
        ({"input": [6, 7, 8]}, "a b c"),
        ({"input": [[6, 7, 8]], "truncate_prompt_tokens": 2, "truncation_side": "left"}, "b c"),
    ],
)
def test_what_the_model_is_shown(load, body, expected):
    (tokens,) = load("rotary, left")[0].encode(Request(**body))
    assert " ".join(WORDS[index] for index in tokens.ids) == expected


@pytest.mark.parametrize(
    ("name", "options", "code", "cause"),
    [
        ("encoder", {}, 422, "has no chat template"),
        ("rotary, left", {"chat_template": "a"}, 422, "the model's own"),
        ("rotary, left", {"chat_template_kwargs": {"chat_template": "a"}}, 422, "cannot set"),
        ("rotary, left", {"padding": "max_length"}, 422, "padding"),
        ("rotary, left", {"messages": [{"role": "system"}]}, 400, "no system role"),
    ],
)
async def test_only_a_fault_of_the_submission_is_a_400(load, name, options, code, cause):
    async with serving(load(name)[0]) as pool:
        status, message = await pool.score(**{"messages": CHAT, **options})
    assert status == code and cause in message
