//! serde support.
//!
//! A tensor is `{dtype, shape, data}`, where `data` is `{bytes}` (little-endian,
//! row-major) or `{strings}`. A batch or a spec is a map from each path to its
//! leaf, or to none for an empty child. Nothing recurses, and no allocation is
//! sized by what the input only declares.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::buffer::Buffer;
use crate::keys::{Entry, check_path};
use crate::layout::Dims;
use crate::{Batch, DType, Error, ErrorKind, Keys, MAX_RANK, Spec, Tensor, TensorSpec};

#[derive(Serialize, Deserialize)]
#[serde(rename = "Tensor")]
struct TensorForm<S, D> {
    dtype: DType,
    shape: S,
    data: D,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Data<B, S> {
    Bytes(B),
    Strings(S),
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "TensorSpec")]
struct SpecForm<S> {
    dtype: DType,
    shape: S,
}

impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tensor = self.to_contiguous().map_err(ser::Error::custom)?;
        let data = match tensor.as_bytes() {
            Some(bytes) => Data::Bytes(Bytes(bytes)),
            None => Data::Strings(tensor.as_slice::<String>().map_err(ser::Error::custom)?),
        };
        TensorForm { dtype: self.dtype(), shape: self.shape(), data }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let TensorForm { dtype, shape: Shape(shape), data } =
            TensorForm::deserialize(deserializer)?;
        let tensor = match data {
            Data::Bytes(Bytes(buffer)) => Tensor::from_byte_buffer(dtype, &shape, buffer),
            Data::<_, Vec<String>>::Strings(strings) if dtype == DType::Str => {
                Tensor::from_vec(&shape, strings)
            }
            Data::Strings(_) => Err(Error::dtype(dtype, DType::Str)),
        };
        tensor.map_err(de::Error::custom)
    }
}

impl Serialize for TensorSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SpecForm { dtype: self.dtype(), shape: self.shape() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TensorSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let SpecForm { dtype, shape: Shape(shape) } = SpecForm::deserialize(deserializer)?;
        Self::new(dtype, &shape).map_err(de::Error::custom)
    }
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_tree(self.keys(), self.tensors(), serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_entries(deserializer.deserialize_map(TreeVisitor(PhantomData))?)
            .map_err(de::Error::custom)
    }
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_tree(self.keys(), self.leaves(), serializer)
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_entries(deserializer.deserialize_map(TreeVisitor(PhantomData))?)
            .map_err(de::Error::custom)
    }
}

fn serialize_tree<S: Serializer>(
    keys: &Keys,
    leaves: &[impl Serialize],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(keys.len() + keys.reserved().len()))?;
    for (path, leaf) in keys.entries(leaves) {
        map.serialize_entry(path, &leaf)?;
    }
    map.end()
}

struct TreeVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TreeVisitor<T> {
    type Value = Vec<Entry<T>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map from paths to tensors")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(path) = map.next_key::<String>()? {
            check_path(&path).map_err(de::Error::custom)?;
            let leaf = map
                .next_value()
                .map_err(|error| de::Error::custom(format_args!("`{path}`: {error}")))?;
            entries.push((path, leaf));
        }
        Ok(entries)
    }
}

/// A shape that is refused as soon as it has too many axes.
struct Shape(Dims);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Dims::new()))
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of axis lengths")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self, A::Error> {
        while let Some(len) = seq.next_element()? {
            if self.0.len() == MAX_RANK {
                return Err(de::Error::custom(ErrorKind::TooManyAxes));
            }
            self.0.push(len);
        }
        Ok(self)
    }
}

/// Raw bytes, which formats without them, such as JSON, write as a list of numbers.
struct Bytes<T>(T);

impl Serialize for Bytes<&[u8]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes<Buffer> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_byte_buf(BytesVisitor).map(Self)
    }
}

struct BytesVisitor;

impl<'de> Visitor<'de> for BytesVisitor {
    type Value = Buffer;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Buffer, E> {
        Buffer::from_slice(bytes).ok_or_else(|| too_large(bytes.len()))
    }

    fn visit_byte_buf<E: de::Error>(self, bytes: Vec<u8>) -> Result<Buffer, E> {
        let len = bytes.len();
        Buffer::aligned(bytes).ok_or_else(|| too_large(len))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Buffer, A::Error> {
        let mut bytes = Vec::new();
        while let Some(byte) = seq.next_element()? {
            bytes.try_reserve(1).map_err(|_| too_large(bytes.len()))?;
            bytes.push(byte);
        }
        self.visit_byte_buf(bytes)
    }
}

fn too_large<E: de::Error>(bytes: usize) -> E {
    E::custom(Error::too_large(&[bytes]))
}
