//! An OpenAI- and Anthropic-compatible server for open models, with one streaming decoder.
