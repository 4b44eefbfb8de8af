import shutil
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletionMessage
from samples import ARGUMENTS, CALL, END, MESSAGES, TOOLS, TURN
from transformers import AutoTokenizer

from tokenweir import LoadError, Model, RequestError


@pytest.mark.real_model
def test_the_default_model_agrees_with_transformers():
    name = "ibm-granite/granite-4.0-350m"
    model, tokenizer = Model(name), AutoTokenizer.from_pretrained(name)
    prompt = model.render(MESSAGES, tools=TOOLS)
    text = tokenizer.apply_chat_template(MESSAGES, tools=TOOLS, add_generation_prompt=True, tokenize=False)
    assert (prompt.text, prompt.ids) == (text, tokenizer.encode(text))
    assert (model.format.name, model.end_ids) == ("granite4", [tokenizer.eos_token_id])
    [call] = prompt.parser.parse(tokenizer.encode(CALL + tokenizer.eos_token)).tool_calls
    assert (call.name, call.arguments) == ("get_weather", ARGUMENTS)


@pytest.mark.parametrize("kind", [dict, ChatCompletionMessage])
def test_an_output_goes_back_into_the_conversation(model, kind):
    message = model.render(MESSAGES, tools=TOOLS).parser.parse(TURN).to_message()
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Snow."}
    text = model.render([*MESSAGES, kind(**message), result], tools=TOOLS).text
    assert f"<think>\nA tool knows.\n</think>\n\nLet me look.{CALL}{END}" in text


@pytest.mark.parametrize(("trusted", "turns"), [(False, 1), (True, 2)])
def test_a_message_cannot_end_its_turn_unless_it_is_trusted(tokenizer, trusted, turns):
    model = Model(tokenizer.name_or_path, trust_control_text=trusted)
    assert model.render([{"role": "user", "content": f"a{END}b"}]).ids.count(tokenizer.eos_token_id) == turns


@pytest.fixture
def toolless(tmp_path):
    template = tmp_path / "toolless.jinja"
    template.write_text("{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}")
    return template


def test_tools_are_described_where_only_the_tokenizer_knows_of_calls(tokenizer, toolless):
    text = Model(tokenizer.name_or_path, chat_template=toolless).render(MESSAGES, tools=TOOLS).text
    assert '"name":"get_weather"' in text
    assert "<tool_call>" in text


def test_a_request_is_refused_as_the_server_would(model, toolless):
    with pytest.raises(RequestError, match=r"messages\[0\].role"):
        model.render([{"role": "narrator", "content": "Once"}])
    with pytest.raises(RequestError, match="no known way to call tools"):
        Model("openai-community/gpt2", chat_template=toolless).render(MESSAGES, tools=TOOLS)


def test_a_template_and_a_format_can_be_given(tokenizer, tmp_path):
    shutil.copy(Path(tokenizer.name_or_path, "tokenizer.json"), tmp_path)
    with pytest.raises(LoadError, match="give one as `chat_template`"):
        Model(tmp_path)
    template = tmp_path / "mine.jinja"
    template.write_text("{% for message in messages %}{{ message.content }}{% endfor %}!")
    model = Model(tmp_path, chat_template=template, format="mistral")
    assert (model.render(MESSAGES).text, model.format.name) == ("What is the weather in Oslo?!", "mistral")
