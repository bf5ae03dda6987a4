"""A model is all that its loader reads, in both kinds of `diff` and in the suite's judge."""

import codecs
import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.checkpoints.models.editing import edit_config, edit_json, edit_weights
from tests.model_helpers import model_case, outcome_of

INDEX, WEIGHTS = "model.safetensors.index.json", "model.safetensors"
SHARDED = "hf:files=3"


def move_the_head(folder):
    save_file(
        {"lm_head.weight": load_file(folder / WEIGHTS)["lm_head.weight"]}, folder / "lm_head.safetensors"
    )
    edit_weights(folder, lambda tensors: tensors.pop("lm_head.weight"))


def zeros_beside(name):
    def edit(folder):
        torch.save({k: 0 * t for k, t in load_file(folder / WEIGHTS).items()}, folder / "pytorch_model.bin")
        (folder / WEIGHTS).rename(folder / name)

    return edit


def name_other_weights(folder):
    save_file({k: 0 * t for k, t in load_file(folder / WEIGHTS).items()}, folder / "other.safetensors")
    edit_config(folder, transformers_weights="other.safetensors")


def add_adapter(weights):
    def edit(folder):
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]}
        (folder / "adapter_config.json").write_text(json.dumps(config))
        module = "base_model.model.model.layers.0.self_attn.q_proj"
        factors = {f"{module}.lora_{name}.weight": torch.ones(2, 24) for name in "AB"}
        if weights:
            (save_file if weights.endswith("tensors") else torch.save)(factors, folder / weights)

    return edit


def in_json(name, change):
    return lambda folder: edit_json(folder / name, change)


def write(name, content):
    def edit(folder):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))

    return edit


def remove(*patterns):
    return lambda folder: [path.unlink() for pattern in patterns for path in folder.glob(pattern)]


def with_bom(name):
    return lambda folder: (folder / name).write_bytes(codecs.BOM_UTF8 + (folder / name).read_bytes())


def swap_two_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


def move_the_template(folder):
    edit_json(
        folder / "tokenizer_config.json",
        lambda config: (folder / "chat_template.jinja").write_text(config.pop("chat_template") + "\n"),
    )


def respell_the_tokenizer(folder):
    def respell(tokenizer):
        tokenizer["model"] |= {"merges": [each.split(" ") for each in tokenizer["model"]["merges"]]}
        tokenizer["model"] |= {"dropout": None, "ignore_merges": False}

    def move(config):
        write("special_tokens_map.json", {"eos_token": {"content": config.pop("eos_token")}})(folder)
        del config["add_bos_token"]
        config |= {"tokenizer_class": "TokenizersBackend", "clean_up_tokenization_spaces": False}

    edit_json(folder / "tokenizer.json", respell)
    edit_json(folder / "tokenizer_config.json", move)
    remove("tokenizer.model")(folder)


def restate_generation(folder):
    config = json.loads((folder / "config.json").read_text())
    ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
    write("generation_config.json", ids | {"top_k": 50, "transformers_version": "5"})(folder)


def to_pickle(folder):
    torch.save(load_file(folder / WEIGHTS), folder / "pytorch_model.bin")
    (folder / WEIGHTS).unlink()


def name_the_weights(folder):
    (folder / WEIGHTS).rename(folder / "mine.safetensors")
    edit_config(folder, transformers_weights="mine.safetensors")


# The source's form, the edit, and words of diff's text and of the judge's message.
WRONG = {
    "a head in a file of its own": ("hf", move_the_head, "lm_head.weight"),
    "zeros beside consolidated": ("hf", zeros_beside("consolidated.safetensors"), "model.norm.weight"),
    "zeros beside fp16": ("hf", zeros_beside("model.fp16.safetensors"), "model.norm.weight"),
    "only a variant": ("hf", lambda f: (f / WEIGHTS).rename(f / "model.fp16.safetensors"), "no weights"),
    "the config names other weights": ("hf", name_other_weights, "model.norm.weight"),
    "no index": (SHARDED, remove(INDEX), "index of the numbered files is missing"),
    "no metadata": (SHARDED, in_json(INDEX, lambda index: index.pop("metadata")), "has no metadata"),
    "an index with a BOM": (SHARDED, with_bom(INDEX), "byte order mark"),
    "a config with a BOM": ("hf", with_bom("config.json"), "byte order mark"),
    "a tokenizer with a BOM": ("hf", with_bom("tokenizer.json"), "byte order mark"),
    "an adapter": ("hf", add_adapter("adapter_model.safetensors"), "adapter"),
    "a pickled adapter": ("hf", add_adapter("adapter_model.bin"), "adapter"),
    "an adapter's config": ("hf", add_adapter(None), "adapter_config.json"),
    "two tokens swapped": ("hf", in_json("tokenizer.json", swap_two_tokens), "vocabulary"),
    "a merge lost": ("hf", in_json("tokenizer.json", lambda t: t["model"]["merges"].pop()), "merges"),
    "a normalizer": (
        "hf",
        in_json("tokenizer.json", lambda t: t.update(normalizer={"type": "Lowercase"})),
        "tokenizer/",
    ),
    "another eos": (
        "hf",
        in_json("tokenizer_config.json", lambda c: c.update(eos_token="<s>")),
        "tokenizer/",
    ),
    "no tokenizer config": ("hf", remove("tokenizer_config.json"), "tokenizer/"),
    "no vocabulary": ("hf", remove("tokenizer.json", "tokenizer.model"), "tokenizer/"),
    "another template": ("hf", write("chat_template.jinja", "{{ messages }}"), "chat_template/default"),
    "one more template": ("hf", write("additional_chat_templates/tools.jinja", "x"), "chat_template/"),
    "sampling": ("hf", write("generation_config.json", {"do_sample": True}), "generation_config/"),
    "sampling in the config": ("hf", lambda folder: edit_config(folder, num_beams=4), "num_beams"),
}
RIGHT = {
    "a pickle": to_pickle,
    "the config names the weights": name_the_weights,
    "the index of files that are gone": write(
        INDEX, {"metadata": {}, "weight_map": {"w": "gone.safetensors"}}
    ),
    "a train_state.pt": lambda folder: torch.save({"step": torch.ones(1)}, folder / "train_state.pt"),
    "the template in its own file": move_the_template,
    "the tokenizer in other words": respell_the_tokenizer,
    "a generation config that says what the config did": restate_generation,
    "inv_freq": lambda folder: edit_weights(
        folder,
        lambda tensors: tensors.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(4)}),
    ),
}
# With the name that --ignore takes, and the phrase that the verdict then has.
LEFT_OUT = {
    "tokenizer": (remove("tokenizer*"), "the tokenizer"),
    "chat_template": (
        in_json("tokenizer_config.json", lambda c: c.pop("chat_template")),
        "the chat template",
    ),
    "config.json": (remove("config.json"), "config"),
}
both_diffs = pytest.mark.parametrize("as_model", [False, True], ids=["plain", "as-model"])


def judged(form, edit):
    def convert(request):
        edit(shutil.copytree(request.checkpoint, request.output, dirs_exist_ok=True))

    return outcome_of(convert, model_case("llama", form))


def edited(folder, edit):
    edit(folder)
    return folder


@both_diffs
@pytest.mark.parametrize("name", WRONG)
def test_diff_rejects(name, as_model, original, saved, diff):
    form, edit, words = WRONG[name]
    result = diff(original("llama", form), edited(saved("llama", form), edit), as_model=as_model)
    assert not result["equal"] and words in json.dumps(result)


@pytest.mark.parametrize("name", WRONG)
def test_the_judge_rejects(name):
    form, edit, words = WRONG[name]
    outcome = judged(form, edit)
    assert outcome.verdict == "wrong" and words in " ".join([outcome.message, *outcome.wrong_tensors])


@pytest.mark.parametrize("name", [name for name in WRONG if "BOM" not in name])
def test_a_saved_digest_rejects(name, original, saved, run, tmp_path):
    form, edit, _ = WRONG[name]
    (tmp_path / "b.json").write_text(run("digest", edited(saved("llama", form), edit), "--json").out)
    done = run("diff", original("llama", form), tmp_path / "b.json")
    assert done.status == 1, done.out


@pytest.mark.parametrize("name", WRONG)
def test_each_of_those_is_equal_to_its_own_copy(name, saved, diff):
    form, edit, _ = WRONG[name]
    assert diff(*(edited(saved("llama", form), edit) for _ in "ab"), as_model=False)["equal"]


@pytest.mark.parametrize("name", RIGHT)
def test_all_accept(name, original, saved, diff):
    a, b = original("llama", "hf"), edited(saved("llama"), RIGHT[name])
    for result in (diff(a, b), diff(a, b, as_model=False), diff(b, a, as_model=False)):
        assert result["equal"], result["text"]
    outcome = judged("hf", RIGHT[name])
    assert outcome.verdict == "pass" and "the tokenizer" in outcome.judged, outcome.message


@both_diffs
@pytest.mark.parametrize("name", LEFT_OUT)
def test_b_may_not_leave_out_what_a_has(name, as_model, original, saved, diff):
    (edit, phrase), a = LEFT_OUT[name], original("llama", "hf")
    b = edited(saved("llama"), edit)
    assert not diff(a, b, as_model=as_model)["equal"]
    allowed = diff(a, b, "--ignore", name, as_model=as_model)
    assert allowed["equal"] and phrase in allowed["text"].splitlines()[-1].partition("not compared")[2]


@pytest.mark.parametrize("name", LEFT_OUT)
def test_an_answer_may_and_its_result_says_so(name):
    edit, phrase = LEFT_OUT[name]
    outcome = judged("hf", edit)
    assert outcome.verdict == "pass" and phrase in " ".join(outcome.not_judged), outcome.message


@both_diffs
def test_a_generation_config_may_go_only_if_the_config_says_the_same(as_model, saved, diff):
    a = edited(saved("llama"), write("generation_config.json", {"eos_token_id": [2, 7]}))
    result = diff(a, saved("llama"), as_model=as_model)
    assert "generation_config/eos_token_id" in result["different_values"]
    assert diff(a, saved("llama"), "--ignore", "generation_config.json", as_model=as_model)["equal"]


@both_diffs
def test_an_adapter_needs_its_config(as_model, saved, diff):
    a, b = (edited(saved("llama"), add_adapter("adapter_model.safetensors")) for _ in "ab")
    edit_json(b / "adapter_config.json", lambda config: config.update(base_model_name_or_path="another"))
    assert diff(a, b, as_model=as_model)["unchecked"] == ["the base models that the adapters name"]
    (b / "adapter_config.json").unlink()
    assert diff(a, b, as_model=as_model)["faults"] and diff(b, a, as_model=as_model)["faults"]


def test_without_a_config_only_the_model_tells_which_files_count(original, saved, diff):
    b, options = edited(saved("llama"), move_the_head), ["--ignore", "config.json"]
    assert diff(original("llama", "hf"), edited(b, remove("config.json")), *options, as_model=False)["equal"]
    assert "would not read lm_head.safetensors" in diff(original("llama", "hf"), b, *options)["text"]


def test_another_form_need_not_have_them(original, saved, diff):
    result = diff(original("llama", "hf"), edited(saved("llama", "dcp"), remove("tokenizer*")))
    assert result["equal"] and "the tokenizer (only in A)" in result["unchecked"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("preprocessor_config.json", {"image_mean": 0.5}, {"image_mean": 0.4}),
        ("modeling_mine.py", "x = 1", "x = 2"),
        ("1_Pooling/config.json", {"pooling_mode": "cls"}, {"pooling_mode": "mean"}),
    ],
)
def test_what_else_a_loader_reads_counts_for_the_model(name, old, new, saved, diff):
    assert not diff(*(edited(saved("llama"), write(name, each)) for each in (old, new)))["equal"]


def test_a_file_that_may_bear_on_nothing_is_named(saved, diff):
    result = diff(*(edited(saved("llama"), write("run.yaml", each)) for each in "ab"))
    assert result["equal"] and result["unchecked"] == ["the differences in run.yaml"]


def test_an_index_that_points_outside(original, saved, run):
    def edit(folder):
        shutil.copytree(folder, folder.parent / "other")
        edit_json(
            folder / INDEX,
            lambda i: i.update(weight_map={k: f"../other/{v}" for k, v in i["weight_map"].items()}),
        )

    run("diff", original("llama", SHARDED), edited(saved("llama", SHARDED), edit)).assert_refused("../other")
    assert "points outside the folder" in judged(SHARDED, edit).message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "chat_template.jinja", WEIGHTS, INDEX])
def test_a_fifo_is_refused_at_once(name, original, saved, run):
    def edit(folder):
        (folder / name).unlink(missing_ok=True)
        os.mkfifo(folder / name)

    form = SHARDED if name == INDEX else "hf"
    for options in ([], ["--as-model"]):
        done = run("diff", original("llama", form), edited(saved("llama", form), edit), *options)
        done.assert_refused(name, "not a regular file")
    assert "not a regular file" in judged(form, edit).message


def test_the_export_has_all_that_transformers_loads(saved, run, diff, tmp_path):
    names = ["tekken.json", "additional_chat_templates/tools.jinja", "source.spm", "processing_mine.py"]
    names += ["tokenizer.model.v3", "audio_tokenizer_config.json", "custom_generate/generate.py"]
    source = saved("llama", "dcp")
    for name in names:
        write(name, "{}")(source)
    with_bom("tokenizer_config.json")(source)
    done = run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model")
    assert done.status == 0 and "left behind" not in done.out, done
    assert all((tmp_path / "out" / name).read_text() == "{}" for name in names)
    assert json.loads((tmp_path / "out/tokenizer_config.json").read_text())["eos_token"]
    assert diff(source, tmp_path / "out")["equal"]


def test_the_export_does_not_mix_two_tokenizers(saved, run, tmp_path):
    source = edited(saved("llama", "dcp"), write("special_tokens_map.json", {"eos_token": "<s>"}))
    write("chat_template.jinja", "another")(source)
    run("reshard", source, tmp_path / "out", "--to", "hf", "--as-model", "--config", saved("llama"))
    assert {path.name for path in (tmp_path / "out").glob("*_t*")} == set()
    assert (tmp_path / "out/tokenizer.json").exists()
