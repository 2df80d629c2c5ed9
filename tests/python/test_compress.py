"""`tilemul compress`, on tiny models."""

import json
import random
import re
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from helpers import ROOT, code_in

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
layers = pytest.importorskip("tilemul.torch")
compression = pytest.importorskip("tilemul.transformers._compression")
sources = pytest.importorskip("tilemul.transformers._sources")
splits = pytest.importorskip("tilemul.transformers._splits")
texts = pytest.importorskip("tilemul.transformers._texts")

WORDS = [f"{a}{b}{c}ness" for a in "bcdfg" for b in "aeiou" for c in "lm"]
LINES = [" ".join(random.Random(i).choices(WORDS, k=20 + i % 50)) for i in range(150)]
SIZES = {"vocab_size": 55, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 64, "initializer_range": 0.2}
CLASSIFIER = "BertForSequenceClassification"
PNG = b"\x89PNG"


def save(folder, family, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, family)
    model = kind(kind.config_class(**SIZES, **options)).eval()
    model.save_pretrained(folder)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    names = ["input_ids", "attention_mask"]
    vocab = {word: i for i, word in enumerate(tokens)}
    transformers.BertTokenizer(vocab, model_input_names=names).save_pretrained(folder)
    return model


@pytest.fixture
def compress(tilemul, monkeypatch):
    monkeypatch.setattr("tilemul.cli.compression._TURNS", 1)
    monkeypatch.setattr("tilemul.cli.compression._TURN_SECONDS", 0.001)
    Path("text.txt").write_text("\n".join(LINES))

    def run(*options, model="model", text="text.txt", output="out", status=0):
        result = tilemul("compress", model, "--text", text, "-o", output, *options, status=status)
        return json.loads(result) if "--json" in options else result

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_classifier_comes_out_sparse_and_runs_in_a_pipeline(compress):
    pytest.importorskip("matplotlib")
    save("model", CLASSIFIER, num_labels=8)
    before = contents("model")
    Path("[red]out").mkdir()
    table = compress("--sparsity", 0.75, "--steps", 2, "--plot", "p.png", output="[red]out")
    assert "Wrote [red]out: a classifier, 75% sparse in 4x4 blocks, int8." in table
    assert all(each in table for each in ("agreement", "as fast", "size", "missed the bar"))
    assert Path("p.png").read_bytes().startswith(PNG)
    assert contents("model") == before
    assert len({each.stat().st_mode for each in contents("[red]out")}) == 1
    pipeline = transformers.pipeline("text-classification", "[red]out", device="cpu")
    body = [m for m in pipeline.model.bert.encoder.modules() if isinstance(m, torch.nn.Linear)]
    kept = sum(each.matrix.pattern.nnz for each in body)
    assert kept / sum(each.weight.numel() for each in body) == pytest.approx(0.25, abs=0.01)
    best = pipeline.model(**pipeline.tokenizer(LINES[0], return_tensors="pt")).logits.argmax()
    assert pipeline(LINES[0])[0]["label"] == f"LABEL_{best}"


def test_the_readme_serves_a_compressed_model(compress):
    save("model", CLASSIFIER, num_labels=8)
    compress("--sparsity", 0, output="small")
    exec(code_in(ROOT / "README.md", "python")[0], names := {})
    expected = type(names["model"]).from_pretrained("model")(**names["batch"]).logits
    assert (names["logits"] - expected).norm() < 0.05 * expected.norm()


def test_the_tutorial_on_compressing(compress, tilemul, capsys):
    page = ROOT / "docs/tutorial-compress.md"
    first, second = (shlex.split(each)[1:] for each in code_in(page, "sh"))
    # A folder takes the place of the model of its name.
    save(first[1], CLASSIFIER, num_labels=8)
    Path("text.txt").rename("reviews.txt")
    assert "60% sparse in 4x4 blocks, int8" in tilemul(*first)
    report = json.loads(tilemul(*second, "--json"))
    # The pooler stays whole, and is a ninth of the weights.
    assert report["density"] == pytest.approx((8 * 0.4 + 1) / 9, abs=0.01)
    assert {each["dtype"] for each in report["layers"]} == {"int8"}
    exec("\n".join(code_in(page, "python")), {})
    assert capsys.readouterr().out.count("'label'") == 2


def test_the_tutorial_on_long_prompts(compress, capsys):
    script = "\n".join(code_in(ROOT / "docs/tutorial-long-prompt.md", "python"))
    name = re.search(r'name = "(.*)"', script)[1]
    save(name, "LlamaForCausalLM", max_position_embeddings=8192)
    Path("book.txt").write_text("\n".join(LINES[:60]))
    exec(script, names := {})
    assert names["prompt"].input_ids.shape[1] > 2048
    sdpa, exact, _ = map(float, re.findall(r"perplexity (\S+)", capsys.readouterr().out))
    assert exact == pytest.approx(sdpa, rel=0.01)


def test_an_encoder_keeps_its_companions_and_gets_a_usable_sparsity(compress):
    original = save("model", "BertModel")
    Path("model/1_Pooling").mkdir()
    Path("model/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    Path("model/modules.json").write_text('[{"path": ""}, {"path": "1_Pooling"}]')
    Path("model/sentence_bert_config.json").write_text("{}")
    report = compress("--json")
    assert report["sparsity"] == max(e["sparsity"] for e in report["trials"] if e["usable"])
    assert json.loads(Path("out/tokenizer.json").read_bytes())["truncation"] is None
    for name in "1_Pooling/config.json", "modules.json", "sentence_bert_config.json":
        assert Path("out", name).read_bytes() == Path("model", name).read_bytes()
    assert report["after"]["bytes"] == Path("out/model.safetensors").stat().st_size
    batches = splits.split(sources.load_source("model"), LINES).report
    old, new = (
        torch.cat([model(**each.inputs)[0][:, 0] for each in batches]).detach()
        for model in (original, transformers.AutoModel.from_pretrained("out"))
    )
    cosine = torch.cosine_similarity(old - old.mean(0), new - old.mean(0)).mean()
    # Fusion sums in another order, and a few inputs then round to the next int8 step.
    assert report["after"]["quality"] == pytest.approx(float(cosine), abs=1e-3)
    assert report["after"]["quality"] > 0.95


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("GPT2LMHeadModel", ["--sparsity", 0]),
        ("BertForMaskedLM", ["--sparsity", 0.5, "--block", "1x4", "--no-int8"]),
    ],
)
def test_a_language_models_perplexity_is_that_of_its_own_loss(compress, family, options):
    save("model", family)
    report = compress("--json", *options)
    batches = splits.split(sources.load_source("model"), LINES).report
    for side, folder in ("before", "model"), ("after", "out"):
        model, total, count = getattr(transformers, family).from_pretrained(folder), 0, 0
        for batch in batches:
            is_causal = family.startswith("GPT2")
            counts = batch.is_real if is_causal else batch.inputs["input_ids"] == 4
            weight = counts[:, int(is_causal) :].sum()
            loss = model(**batch.inputs, labels=batch.tokens.where(counts, -100)).loss
            total, count = total + loss.detach() * weight, count + weight
        assert report[side]["quality"] == pytest.approx(float((total / count).exp()), rel=1e-3)
    kinds = {type(each) for each in model.modules()}
    assert (layers.QuantizedLinear in kinds, layers.BlockSparseLinear in kinds) == (
        (is_causal, not is_causal)
    )


@pytest.mark.parametrize("options", [["--sparsity", 0], ["--sparsity", 0.5, "--no-int8"]])
def test_a_tied_head_is_stored_once_and_in_the_published_type(compress, options):
    original = save("model", "LlamaForCausalLM", tie_word_embeddings=True).bfloat16()
    original.save_pretrained("model")
    compress(*options)
    stored = pytest.importorskip("safetensors.torch").load_file("out/model.safetensors")
    assert stored["model.embed_tokens.weight"].dtype == torch.bfloat16
    assert not any(key.startswith("lm_head") for key in stored)
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    assert {each.dtype for each in model.parameters()} == {torch.float32}
    for each in model, transformers.AutoModel.from_pretrained("out"):
        assert torch.equal(each.get_input_embeddings().weight, original.lm_head.weight.float())
    assert isinstance(model.lm_head, layers.QuantizedLinear) == ("--no-int8" not in options)
    error = (model.lm_head.weight - original.lm_head.weight).abs().amax(1)
    assert (error <= original.lm_head.weight.float().abs().amax(1) / 253).all()
    model.tie_weights()
    model.save_pretrained("again")
    again, tokens = type(model).from_pretrained("again"), torch.arange(20)[None]
    assert torch.equal(again(tokens).logits, model(tokens).logits)


def test_what_compressing_changed_is_not_rounded_to_the_published_type(compress):
    save("model", "BertModel").bfloat16().save_pretrained("model")
    compress("--sparsity", 0.5, "--no-int8")
    layer = transformers.AutoModel.from_pretrained("out").encoder.layer[0].output.dense
    assert not any(torch.equal(each, each.bfloat16()) for each in layer.parameters())


@pytest.mark.parametrize("is_encoder", [False, True])
def test_a_mirror_without_lists_of_files_serves_all_but_encoders(tmp_path, monkeypatch, is_encoder):
    def download(_name, file):
        if file == "modules.json" and not is_encoder:
            response = Mock(status_code=404, headers={})
            cause = sources.HfHubHTTPError("no file", response=response)
            raise sources.LocalEntryNotFoundError("not in the cache") from cause
        return tmp_path / file

    def listing(*_args, **_options):
        raise sources.LocalEntryNotFoundError("no list")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.snapshot_download", listing)
    if is_encoder:
        with pytest.raises(sources.LocalEntryNotFoundError):
            sources._companions("some/model")
    else:
        assert sources._companions("some/model") == [tmp_path / "LICENSE"]


def test_the_three_parts_share_no_text_even_if_the_file_repeats_itself(tmp_path):
    save(tmp_path, "BertModel")
    parts = splits.split(sources.load_source(str(tmp_path)), [*LINES, *map(str.upper, LINES)], 5)
    found = [
        tuple(row[real].tolist())
        for batch in (*parts.training, *parts.validation, *parts.report)
        for row, real in zip(batch.tokens, batch.is_real, strict=True)
    ]
    assert len(found) == len(set(found)) == len(LINES)


@pytest.mark.parametrize(
    ("limit", "tried"), [(0.9, [0.6, 0.8, 0.9]), (0.4, [0.6, 0.4, 0.5]), (0, [0.6, 0.4, 0.3, 0])]
)
def test_the_search_finds_the_highest_usable_sparsity(tmp_path, monkeypatch, limit, tried):
    good, bad = save(tmp_path, "BertModel"), transformers.BertModel.from_pretrained(tmp_path)
    bad.embeddings.word_embeddings.weight.data.neg_()
    monkeypatch.setattr(compression, "compressed", lambda *a: good if a[-1] <= limit else bad)
    source = sources.load_source(str(tmp_path))
    parts = splits.split(source, LINES)
    model, chosen, trials = compression.compress(source, parts, compression.Recipe())
    assert (model, chosen.sparsity, [each.sparsity for each in trials]) == (good, limit, tried)
    if not limit:
        with pytest.raises(compression.Error, match=r"even at a sparsity of 0\.3"):
            compression.compress(source, parts, compression.Recipe(int8=False))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", '\ufeffa "b, c\r\n\r\n  dé e\r\n'),
        ("a.tsv", '\ufefflabel\ttext\r\n0\ta "b, c\r\n1\tdé e \r\n'),
        ("a.CSV", 'text,label\n"a ""b, c",0\n\ndé e,1'),
    ],
)
def test_text_is_read_as_people_save_it(tmp_path, name, data):
    (tmp_path / name).write_bytes(data.encode())
    assert texts.read_lines(tmp_path / name) == ['a "b, c', "dé e"]


def test_each_mistake_gets_one_line_and_leaves_nothing(compress):
    model = save("model", CLASSIFIER, num_labels=8)
    model.save_pretrained("bare")
    save("reader", "BertForQuestionAnswering")
    save("headless", "BertModel")
    model.config.save_pretrained("headless")
    layers.quantize_(save("int8", "BertModel")).save_pretrained("int8")
    constant = save("constant", CLASSIFIER)
    constant.classifier.bias.data[0] = 1e3
    constant.save_pretrained("constant")
    Path("short.txt").write_text("\n".join(LINES[:10] * 100))
    Path("wide.txt").write_text("text", encoding="utf-16")
    Path("ragged.tsv").write_text("a\tb\n1\t2\t3")
    Path("lines.jsonl").write_text("{}")
    before = contents("."), set(Path().iterdir())
    for options, arguments, message in [
        ([], {"model": "./no/such/model"}, "'./no/such/model' is no folder, nor a model"),
        ([], {"model": "bare"}, "has no tokenizer"),
        ([], {"model": "reader"}, "is a BertForQuestionAnswering"),
        ([], {"model": "headless"}, "lacks the weight 'classifier.bias'"),
        ([], {"model": "int8"}, "compressed already"),
        ([], {"model": "constant"}, "one answer"),
        ([], {"text": "short.txt"}, "too little text"),
        ([], {"text": "none.txt"}, "No such file"),
        ([], {"text": "wide.txt"}, "not UTF-8"),
        ([], {"text": "ragged.tsv"}, "row 2 has 3 columns"),
        ([], {"text": "lines.jsonl"}, "JSON"),
        ([], {"output": "model"}, "the input model's folder"),
        ([], {"output": "model/out"}, "the input model's folder"),
        ([], {"output": "text.txt"}, "would replace the input"),
        ([], {"output": "bare"}, "exists already"),
        ([], {"output": "no/out"}, "cannot write"),
        (["--plot", "no/p.png"], {}, "folder does not exist"),
        (["--sparsity", 60], {}, "from 0 to below 1"),
        (["--sparsity", 0, "--no-int8"], {}, "nothing to do"),
        (["--block", 0], {}, "must be positive"),
    ]:
        error = compress(*options, **arguments, status=1)
        assert message in error.splitlines()[-1]
        assert error.count("tilemul: error:") == 1
    assert (contents("."), set(Path().iterdir())) == before


def test_an_interrupted_run_leaves_no_folder(compress, monkeypatch):
    save("model", "BertModel")
    before = set(Path().iterdir())

    def interrupt(_tokenizer, folder):
        assert (folder / "model.safetensors").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(transformers.BertTokenizer, "save_pretrained", interrupt)
    compress("--sparsity", 0, status=130)
    assert set(Path().iterdir()) == before


def test_a_missing_extra_is_named(compress, monkeypatch):
    for name in [*sys.modules]:
        if name.startswith(("tilemul.transformers", "tilemul.cli.compression")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("tilemul.cli.compression", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install 'tilemul[transformers]'" in compress(status=1)
