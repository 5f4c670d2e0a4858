//! What the fuzz targets share. Build them with `cargo fuzz`, which sets `cfg(fuzzing)`.

use std::fs;
use std::path::Path;

/// Adds sound inputs to a target's corpus, so that a run from a fresh checkout starts deep in the parser.
pub fn seed(target: &str, samples: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("the corpus directory can be made");
    for (number, sample) in samples.into_iter().enumerate() {
        fs::write(corpus.join(format!("sample-{number}")), sample).expect("the corpus can be written");
    }
}

/// Declares a target from modules that each have `samples` and `check`.
#[macro_export]
macro_rules! target {
    ($($parser:ident),+) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::seed(env!("CARGO_BIN_NAME"), [$($parser::samples()),+].concat()),
            |input: &[u8]| {
                $($parser::check(input);)+
            }
        );
    };
}
