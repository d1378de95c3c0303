//! Features as little-endian `f32`s: for CPU and then for memory, the base, the scale and the values.

use tidemark_features::{CLIP, Features, MAX_VALUE, PerResource, RELEASED_WIDTHS, Resource, WIDTH, layout};
use tidemark_proto::v1::{DescribeTensorResponse, TensorElement};

/// The length of a tensor with so many features for each resource.
fn length_in_bytes(width: usize) -> usize {
    Resource::ALL.len() * (2 + width) * size_of::<f32>()
}

/// Each element's resource, name, meaning and range.
fn elements(width: usize) -> impl Iterator<Item = (Resource, &'static str, &'static str, f64, f64)> {
    Resource::ALL.into_iter().flat_map(move |resource| {
        let amounts = [
            ("base", "the last hour's peak, in cores or bytes"),
            ("scale", "the last day's peak, in cores or bytes; each feature after it is a share of this"),
        ];
        let amounts = amounts.map(|(name, meaning)| (resource, name, meaning, 0.0, MAX_VALUE));
        amounts.into_iter().chain(
            layout()
                .take(width)
                .map(move |(name, meaning)| (resource, name, meaning, -f64::from(CLIP), CLIP.into())),
        )
    })
}

pub fn describe() -> DescribeTensorResponse {
    let elements =
        elements(WIDTH).zip(0..).map(|((resource, name, meaning, min, max), index)| TensorElement {
            index,
            resource: resource.name().to_owned(),
            name: name.to_owned(),
            description: meaning.to_owned(),
            min,
            max,
        });
    DescribeTensorResponse { elements: elements.collect(), length_bytes: length_in_bytes(WIDTH) as u32 }
}

pub fn encode(features: &PerResource<Features>) -> Vec<u8> {
    let block = |(_, features): (Resource, &Features)| {
        [features.base, features.scale].into_iter().chain(features.values)
    };
    features.iter().flat_map(block).flat_map(f32::to_le_bytes).collect()
}

/// A tensor of an older release is shorter, and the features that were added since count as missing.
pub fn decode(bytes: &[u8]) -> Result<PerResource<Features>, String> {
    let mut widths = RELEASED_WIDTHS.into_iter().chain([WIDTH]);
    let Some(width) = widths.find(|width| length_in_bytes(*width) == bytes.len()) else {
        let expected = length_in_bytes(WIDTH);
        return Err(format!(
            "input_tensor has {} bytes; it must have {expected}, as DescribeTensor says",
            bytes.len()
        ));
    };
    let values: Vec<f32> = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    for (index, ((resource, name, _, min, max), value)) in elements(width).zip(&values).enumerate() {
        if !(min..=max).contains(&f64::from(*value)) {
            return Err(format!(
                "input_tensor[{index}] ({resource} {name}) is {value}; it must be from {min} to {max}"
            ));
        }
    }
    let (cpu, memory) = values.split_at(values.len() / 2);
    let features = |block: &[f32]| Features::from_values(block[0], block[1], &block[2..], 0);
    Ok(PerResource { cpu: features(cpu), memory: features(memory) })
}
