//! Whatever parses as a quantity reads back the same from its spelling.
#![no_main]

use tidemark_features::{Quantity, Resource};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(quantity) = text.parse::<Quantity>() {
        assert!(quantity.to_f64().is_finite());
        for resource in Resource::ALL {
            assert_eq!(quantity.spell(resource).parse().ok(), Some(quantity));
        }
    }
});
