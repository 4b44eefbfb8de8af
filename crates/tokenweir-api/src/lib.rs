//! Chat Completions, Responses and Messages as readers of requests and encoders of decoder events.
