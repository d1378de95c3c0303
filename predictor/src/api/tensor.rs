//! Features as little-endian `f32`s: for CPU and then for memory, the base, the scale and the values.

use tidemark_features::{CLIP, Features, MAX_VALUE, PerResource, Resource, WIDTH, layout};
use tidemark_proto::v1::{DescribeTensorResponse, TensorElement};

const BLOCK: usize = 2 + WIDTH;
const BYTES: usize = 2 * BLOCK * 4;

/// Each element's resource, name, meaning and range.
fn elements() -> impl Iterator<Item = (Resource, &'static str, &'static str, f64, f64)> {
    Resource::ALL.into_iter().flat_map(|resource| {
        let amounts = [
            ("base", "the last hour's peak, in cores or bytes"),
            ("scale", "the last day's peak, in cores or bytes; each feature after it is a share of this"),
        ];
        let amounts = amounts.map(|(name, meaning)| (resource, name, meaning, 0.0, MAX_VALUE));
        amounts.into_iter().chain(
            layout().map(move |(name, meaning)| (resource, name, meaning, -f64::from(CLIP), CLIP.into())),
        )
    })
}

pub fn describe() -> DescribeTensorResponse {
    let elements = elements().zip(0..).map(|((resource, name, meaning, min, max), index)| TensorElement {
        index,
        resource: resource.name().to_owned(),
        name: name.to_owned(),
        description: meaning.to_owned(),
        min,
        max,
    });
    DescribeTensorResponse { elements: elements.collect(), length_bytes: BYTES as u32 }
}

pub fn encode(features: &PerResource<Features>) -> Vec<u8> {
    let block = |(_, features): (Resource, &Features)| {
        [features.base, features.scale].into_iter().chain(features.values)
    };
    features.iter().flat_map(block).flat_map(f32::to_le_bytes).collect()
}

pub fn decode(bytes: &[u8]) -> Result<PerResource<Features>, String> {
    if bytes.len() != BYTES {
        return Err(format!(
            "input_tensor has {} bytes; it must have {BYTES}, as DescribeTensor says",
            bytes.len()
        ));
    }
    let values: Vec<f32> = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    for (index, ((resource, name, _, min, max), value)) in elements().zip(&values).enumerate() {
        if !(min..=max).contains(&f64::from(*value)) {
            return Err(format!(
                "input_tensor[{index}] ({resource} {name}) is {value}; it must be from {min} to {max}"
            ));
        }
    }
    Ok(PerResource::from_fn(|resource| {
        let block = &values[resource as usize * BLOCK..];
        Features {
            base: block[0],
            scale: block[1],
            values: std::array::from_fn(|index| block[2 + index]),
            missing: 0,
        }
    }))
}
