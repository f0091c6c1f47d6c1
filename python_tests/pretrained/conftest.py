"""Tiny Hugging Face models with random weights, which read the toy language."""

import pytest
import torch
import toy

WORDS = ["[UNK]", "[CLS]", "[SEP]", *sorted({word for text in toy.sentences() for word in text.split()})]


def _save(folder, kind, **settings):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokens = {"cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **tokens).save_pretrained(folder)
    torch.manual_seed(0)
    model = getattr(transformers, kind)
    model(model.config_class(vocab_size=len(WORDS), initializer_range=0.3, **settings)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    return _save(tmp_path_factory.mktemp("bert"), "BertModel", **sizes)


@pytest.fixture(scope="session")
def gpt(tmp_path_factory):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
    return _save(tmp_path_factory.mktemp("gpt"), "GPT2LMHeadModel", bos_token_id=1, eos_token_id=2, **sizes)
