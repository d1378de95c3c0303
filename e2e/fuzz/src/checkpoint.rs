//! A checkpoint whose checksum is right and whose content is not is refused, or can be served from.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(tidemark_predictor::offline::forecasts(bytes)));
