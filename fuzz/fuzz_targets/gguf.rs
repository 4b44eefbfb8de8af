//! Any file is refused or gives a model whose tokenizer works.

#![no_main]

use std::{env, fs, process};

use tokenweir_model::{Checkpoint, LoadOptions, Model};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = env::temp_dir().join(format!("tokenweir-fuzz-{}.gguf", process::id()));
    fs::write(&path, input).unwrap();
    let checkpoint = Checkpoint::open(&path);
    fs::remove_file(&path).unwrap();
    let mut options = LoadOptions::default();
    options.allow_base_model = true;
    let Ok(model) = checkpoint.and_then(|checkpoint| Model::load(&checkpoint, &options)) else {
        return;
    };
    let tokenizer = model.tokenizer();
    if let Ok(ids) = tokenizer.encode("<s>a  ab 12\n\té🦀") {
        let ids = tokenizer.add_special_tokens(ids).unwrap();
        assert!(
            ids.iter()
                .all(|&id| (id as usize) < tokenizer.vocabulary().len())
        );
        tokenizer.decode(&ids);
    }
});
