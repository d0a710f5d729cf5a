"""A checkpoint's model card, its two views, its notes and its metadata."""

import json
import re

import numpy as np
import pytest

from support.browser import expect
from support.builders import write_safetensors

pytestmark = pytest.mark.full


def write_model(path, arrays, **config):
    write_safetensors(path / "model.safetensors", arrays)
    (path / "config.json").write_text(json.dumps(config))


def test_the_card_tells_parameters_from_stored_elements(tab, folder):
    arrays = {
        "model.embed_tokens.weight": (10, 4),
        "lm_head.weight": (10, 4),
        "rope.inv_freq": (2,),
    }
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 4}
    write_model(folder / "tied", arrays, **config, tie_word_embeddings=True)
    write_model(folder / "unsaid", arrays, **config)
    tab.open("checkpoint", uri="m://tied")
    expect(tab.role("heading", "LlamaForCausalLM")).to_be_visible()
    for label, value in ("Parameters", "40"), ("Elements", "82"), ("Memory", "160 B"):
        expect(tab.figure(label)).to_have_text(value)
    expect(tab.card("Summary")).to_contain_text("2 elements in buffers")
    expect(tab.card("Dtypes")).not_to_contain_text("Parameters")
    tab.open("checkpoint", uri="m://unsaid")
    expect(tab.figure("Parameters")).to_have_text("about 40")
    expect(tab.card("Summary")).to_contain_text("'lm_head.weight' is taken to be tied")


def gptq(path, **settings):
    arrays = {
        "fc.qweight": np.zeros((1, 8), np.int32),
        "fc.qzeros": np.zeros((1, 1), np.int32),
        "fc.g_idx": np.zeros(8, np.int32),
        "fc.scales": np.ones((1, 8), np.float16),
    }
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 8} | settings
    write_model(path, arrays, quantization_config=settings)


def test_the_view_is_switched_and_kept_in_the_address(tab, folder):
    gptq(folder / "gptq")
    tab.open("checkpoint", uri="m://gptq")
    expect(tab.figure("Quantisation")).to_have_text("GPTQ, 4 bits")
    expect(tab.role("main")).to_contain_text("The model view decodes them")
    tab.role("link", "Show the model view").click()
    expect(tab.card("Summary")).to_contain_text("dequantised 1 weight")
    tab.page.reload()
    expect(tab.rows()).to_have_text(["fc.weight"])
    expect(tab.role("link", "Model")).to_have_attribute("aria-current", "true")
    expect(tab.role("link", "Verify")).to_have_attribute("href", re.compile("view=model"))
    tab.rows().click()
    expect(tab.role("heading", "fc.weight")).to_be_visible()
    tab.role("link", "Stored").click()
    expect(tab.rows()).to_have_text(["fc", "g_idx", "qweight", "qzeros", "scales"])
    expect(tab.card("Summary")).to_be_visible()


def test_a_refused_layout_is_named_and_has_a_way_back(tab, folder):
    tab.statuses = {422}
    gptq(folder / "marlin", checkpoint_format="marlin")
    tab.open("checkpoint", uri="m://marlin", view="model")
    expect(tab.role("alert")).to_contain_text(re.compile("model view cannot be shown.*[Mm]arlin"))
    tab.role("link", "Show the stored tensors").click()
    expect(tab.figure("Variables")).to_have_text("4")


def test_an_adapter_gets_only_the_base_that_is_typed(tab, folder):
    tab.statuses = {404}
    write_model(folder / "base", {"fc.weight": np.ones((2, 2), np.float32)})
    factors = {"A": np.ones((1, 2), np.float32), "B": np.ones((2, 1), np.float32)}
    arrays = {f"base_model.model.fc.lora_{key}.weight": value for key, value in factors.items()}
    write_safetensors(folder / "lora/adapter_model.safetensors", arrays)
    config = {"peft_type": "LORA", "r": 1, "lora_alpha": 2, "base_model_name_or_path": "m://base"}
    (folder / "lora/adapter_config.json").write_text(json.dumps(config))
    tab.open("checkpoint", uri="m://lora", view="model")
    expect(tab.page.locator(".callout.warn")).to_contain_text("Its config names 'm://base'")
    field = tab.role("textbox", "Address of the base model")
    expect(field).to_have_value("")
    assert not any("base=" in url for url in tab.requests)
    field.fill("m://bass")
    field.press("Enter")
    expect(tab.role("alert")).to_contain_text("m://bass")
    field.fill(" m://base")
    field.press("Enter")
    expect(tab.rows()).to_have_text(["fc.weight"])
    expect(tab.page.locator(".heading").first).to_contain_text("Applied to m://base")
    tab.rows().click()
    expect(tab.figure("Mean")).to_have_text("3")


def test_a_shard_says_so_and_leads_to_the_whole(tab, folder):
    shards = {f"w{n}": f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)}
    for name, file in shards.items():
        write_safetensors(folder / "sharded" / file, {name: (2,)})
    (folder / "sharded/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    tab.open("checkpoint", uri=f"m://sharded/{shards['w2']}")
    expect(tab.page.locator(".callout.warn")).to_contain_text(re.compile("Caveats.*shard 2 of 3"))
    expect(tab.figure("Parameters")).to_have_text("about 2")
    tab.role("link", "Open the whole model").click()
    expect(tab.figure("Parameters")).to_have_text("6")
    expect(tab.page.locator(".callout")).to_have_count(0)


def test_a_token_list_is_fetched_when_opened_searched_and_jumped_into(tab, folder):
    import gguf

    tokens = [" ", "\n", "\u00a0", "a  b", *(f"word{n}" for n in range(4, 127_999)), "▁Word12"]
    writer = gguf.GGUFWriter(folder / "words.gguf", "llama")
    writer.add_token_list(tokens)
    writer.add_array("pair", ["a, b", "c"])
    writer.add_uint64("seed", 2**64 - 1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    tab.open("checkpoint", uri="m://words.gguf")
    card = tab.card("Metadata")
    expect(card).to_contain_text("18446744073709551615")
    expect(card).to_contain_text('["a, b", "c"]')
    assert not any("/metadata?" in url for url in tab.requests)
    card.get_by_text("128,000").click()
    values = card.locator(".item .value")
    expect(values.first).to_be_visible()
    assert values.all_text_contents()[:4] == ['" "', r'"\n"', r'"\u00a0"', '"a  b"']
    expect(values.first.locator(".space")).to_be_visible()
    search = tab.role("searchbox", "Search tokenizer.ggml.tokens")
    search.fill("word12")
    expect(card).to_contain_text("9,111 of 128,000 items")
    assert card.locator(".item .index").all_text_contents()[:3] == ["12", "127999", "120"]
    search.fill(" word")
    expect(values).to_have_text(['"▁Word12"'])
    tab.role("spinbutton", "Index").fill("99999")
    tab.press("Enter")
    expect(card.locator("[aria-current] .value")).to_have_text('"word99999"')
    card.locator(".items").scroll_into_view_if_needed()
    expect(card.locator("[aria-current]")).to_be_in_viewport()
    assert values.count() < 40
