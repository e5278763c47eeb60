//! Traces as the TFRecord files that MLGO's trainer reads. Needs the feature `tfrecord`.
//!
//! ```
//! use stepwell_compile_runner::stepwell_batch::batch;
//! use stepwell_compile_runner::export::TraceWriter;
//!
//! let mut writer = TraceWriter::new(Vec::new());
//! writer.write(&batch! { "f" => [12i64, -1] })?;
//! assert_eq!(writer.finish()?.len(), 48);
//! # Ok::<(), stepwell_compile_runner::Error>(())
//! ```

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use prost::{Message, Oneof};
use stepwell_batch::{Batch, DType, Element, Tensor, bf16, f16};

use crate::{Error, Result};

/// Writes each trace as one `tf.train.SequenceExample`, in an uncompressed TFRecord file.
#[derive(Debug)]
pub struct TraceWriter<W> {
    output: W,
}

impl TraceWriter<BufWriter<File>> {
    /// Creates the file at `path`, or empties it.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::create(path).map_err(|error| Error::file("create", path, error))?;
        Ok(Self::new(BufWriter::new(file)))
    }
}

impl<W: Write> TraceWriter<W> {
    /// Writes to `output`.
    pub fn new(output: W) -> Self {
        Self { output }
    }

    /// Appends the [`sequence_example`] of `trace`. If that fails, nothing is written.
    pub fn write(&mut self, trace: &Batch) -> Result<()> {
        let record = sequence_example(trace)?;
        for part in [&(record.len() as u64).to_le_bytes()[..], &record] {
            let masked_crc = crc_fast::crc32_iscsi(part).rotate_right(15).wrapping_add(0xa282_ead8);
            self.output.write_all(part).map_err(write_error)?;
            self.output.write_all(&masked_crc.to_le_bytes()).map_err(write_error)?;
        }
        Ok(())
    }

    /// Flushes, and returns the output. Dropping the writer instead would hide an error.
    pub fn finish(mut self) -> Result<W> {
        self.output.flush().map_err(write_error)?;
        Ok(self.output)
    }
}

/// A serialized `tf.train.SequenceExample` with one feature list for each key of `trace`, and one
/// flattened feature for each row.
///
/// The format has two kinds of number, so integers and bools become `int64`, and every float,
/// `f64` too, becomes `float`.
///
/// # Errors
///
/// If the keys differ in length, or one holds a scalar, strings, or a `u64` past `i64::MAX`.
pub fn sequence_example(trace: &Batch) -> Result<Vec<u8>> {
    let steps = trace.len()?;
    let mut lists = Vec::new();
    for (key, tensor) in trace.iter() {
        let list = match tensor.shape()[0] {
            rows if rows == steps => feature_list(tensor, steps),
            rows => Err(Error::invalid(format!("expected {steps} rows, got {rows}"))),
        };
        let list =
            list.map_err(|error| Error::invalid(format!("cannot export `{key}`: {error}")))?;
        lists.push(NamedList { name: key.to_owned(), list });
    }
    Ok(SequenceExample { feature_lists: Some(FeatureLists { lists }) }.encode_to_vec())
}

fn feature_list(tensor: &Tensor, steps: usize) -> Result<FeatureList> {
    fn rows<T: Clone>(values: Vec<T>, steps: usize, kind: fn(Vec<T>) -> Kind) -> FeatureList {
        let width = values.len().checked_div(steps).unwrap_or(0);
        let row = |step| Feature { kind: Some(kind(values[step * width..][..width].to_vec())) };
        FeatureList { features: (0..steps).map(row).collect() }
    }
    fn integers<T: Element + TryInto<i64>>(tensor: &Tensor, steps: usize) -> Result<FeatureList> {
        let values = tensor.to_vec::<T>()?.into_iter().map(|value| value.try_into().ok());
        let values = values.collect::<Option<_>>();
        let values = values.ok_or_else(|| Error::invalid("a value is past i64::MAX"))?;
        Ok(rows(values, steps, |values| Kind::Int64(Int64List { values })))
    }
    fn floats<T: Element + Into<f64>>(tensor: &Tensor, steps: usize) -> Result<FeatureList> {
        let values = tensor.to_vec::<T>()?.into_iter().map(|value| value.into() as f32);
        Ok(rows(values.collect(), steps, |values| Kind::Float(FloatList { values })))
    }
    let convert = match tensor.dtype() {
        DType::Bool => integers::<bool>,
        DType::I8 => integers::<i8>,
        DType::I16 => integers::<i16>,
        DType::I32 => integers::<i32>,
        DType::I64 => integers::<i64>,
        DType::U8 => integers::<u8>,
        DType::U16 => integers::<u16>,
        DType::U32 => integers::<u32>,
        DType::U64 => integers::<u64>,
        DType::F16 => floats::<f16>,
        DType::BF16 => floats::<bf16>,
        DType::F32 => floats::<f32>,
        DType::F64 => floats::<f64>,
        other => return Err(Error::invalid(format!("expected numbers, got {other}"))),
    };
    convert(tensor, steps)
}

fn write_error(error: std::io::Error) -> Error {
    Error::io("write a TFRecord file", error)
}

// The parts of TensorFlow's `example.proto` and `feature.proto` that a trace uses.

#[derive(Message)]
struct SequenceExample {
    #[prost(message, optional, tag = "2")]
    feature_lists: Option<FeatureLists>,
}

#[derive(Message)]
struct FeatureLists {
    #[prost(message, repeated, tag = "1")]
    lists: Vec<NamedList>,
}

/// An entry of a map, spelled out: prost's maps leave out an empty value, and TensorFlow's parser
/// rejects a record without it.
#[derive(Message)]
struct NamedList {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    list: FeatureList,
}

#[derive(Message)]
struct FeatureList {
    #[prost(message, repeated, tag = "1")]
    features: Vec<Feature>,
}

#[derive(Message)]
struct Feature {
    #[prost(oneof = "Kind", tags = "2, 3")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    #[prost(message, tag = "2")]
    Float(FloatList),
    #[prost(message, tag = "3")]
    Int64(Int64List),
}

#[derive(Message)]
struct FloatList {
    #[prost(float, repeated, tag = "1")]
    values: Vec<f32>,
}

#[derive(Message)]
struct Int64List {
    #[prost(int64, repeated, tag = "1")]
    values: Vec<i64>,
}
