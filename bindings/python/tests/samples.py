SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "description": "By city.", "parameters": SCHEMA}}]
MESSAGES = [{"role": "user", "content": "What is the weather in Oslo?"}]

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Tromsø 🌨"}}\n</tool_call>'
ARGUMENTS = '{"city": "Tromsø 🌨"}'
TURN = f"A tool knows.\n</think>\n\nLet me look.\n{CALL}"
END = "<|im_end|>"


def cuts(sequence, rng):
    """The sequence in random pieces."""
    while sequence:
        length = rng.randint(1, 5)
        yield sequence[:length]
        sequence = sequence[length:]
