"""A tool call with transformers: tokenweir makes the prompt and reads the output, and transformers runs the model.

pip install transformers torch && python with_transformers.py
"""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokenweir

NAME = "ibm-granite/granite-4.0-350m"
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}

model = tokenweir.Model(NAME)
tokenizer = AutoTokenizer.from_pretrained(NAME)
network = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
messages = [{"role": "user", "content": "What is the weather in Oslo?"}]


def take_turn() -> tokenweir.Output:
    prompt = model.render(messages, tools=[{"type": "function", "function": WEATHER}])
    ids = network.generate(torch.tensor([prompt.ids]), max_new_tokens=60, do_sample=False, eos_token_id=model.end_ids)
    new_ids = ids[0, len(prompt.ids) :]
    print("The model wrote:", repr(tokenizer.decode(new_ids)))
    output = prompt.parser.parse(new_ids)
    messages.append(output.to_message())
    return output


for call in take_turn().tool_calls:
    print("Call:", call.name, json.loads(call.arguments))
    messages.append({"role": "tool", "tool_call_id": call.id, "content": "Snow, -4 °C"})
print("Answer:", take_turn().content)
