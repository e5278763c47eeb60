//! NumPy's .npy format: one array.

use std::borrow::Cow;
use std::io::{Read, Write};

use super::npy_header::{Header, read_bytes};
use crate::buffer::Buffer;
use crate::layout::{checked_size, dims};
use crate::{DType, Error, Result, Tensor, fallible};

/// NumPy's codes: a kind, then a size in bytes.
const CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

impl Tensor {
    /// Reads one array as `numpy.save` writes it, and no further.
    ///
    /// Either byte order and Fortran order are read; the tensor is contiguous.
    /// Unicode arrays, and byte strings that are UTF-8, become strings. An object
    /// array is refused, never unpickled.
    ///
    /// ```
    /// use stepwell_batch::Tensor;
    ///
    /// let (tensor, mut file) = (Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]), Vec::new());
    /// tensor.write_npy(&mut file)?;
    /// assert_eq!(Tensor::read_npy(&file[..])?, tensor);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn read_npy(mut reader: impl Read) -> Result<Self> {
        read(&mut reader)
    }

    /// Writes the tensor for `numpy.load`.
    ///
    /// NumPy has no `bf16`, and drops a NUL at the end of a string: both are an error.
    pub fn write_npy(&self, mut writer: impl Write) -> Result<()> {
        let tensor = self.to_contiguous()?;
        let (header, data) = encode(&tensor)?;
        writer.write_all(&header)?;
        writer.write_all(&data)?;
        Ok(writer.flush()?)
    }
}

/// How the file holds one element.
#[derive(Clone, Copy)]
enum Encoding {
    Number(DType),
    /// This many UTF-32 code points, padded with NUL.
    Unicode(usize),
    /// This many bytes, padded with NUL.
    Bytes(usize),
}

impl Encoding {
    fn parse(descr: &str) -> Result<Self> {
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
        let width = |kind| code.strip_prefix(kind)?.parse().ok().filter(|&width| width > 0);
        if code.starts_with('O') {
            return Err(Error::unsupported(
                "object arrays are refused: reading one would run a pickle",
            ));
        }
        let number =
            CODES.iter().find(|(_, known)| *known == code).map(|&(dtype, _)| Self::Number(dtype));
        let encoding = number.or(width('U').map(Self::Unicode)).or(width('S').map(Self::Bytes));
        encoding.ok_or_else(|| {
            Error::unsupported(format_args!("the NumPy dtype {descr:?} is not supported"))
        })
    }

    /// The bytes in a unit that has a byte order, and the units in an element.
    fn units(self) -> (usize, usize) {
        match self {
            Self::Number(dtype) => (dtype.width(), 1),
            Self::Unicode(width) => (size_of::<char>(), width),
            Self::Bytes(width) => (1, width),
        }
    }
}

fn read(reader: &mut dyn Read) -> Result<Tensor> {
    let Header { descr, fortran_order, mut shape } = Header::read(reader)?;
    let encoding = Encoding::parse(&descr)?;
    let (unit, units) = encoding.units();
    let len = checked_size(&shape)?.checked_mul(unit).and_then(|len| len.checked_mul(units));
    let mut data =
        read_bytes(reader, len.ok_or_else(|| Error::too_large(&shape))?, "bytes of data")?;
    if descr.starts_with('>') {
        data.chunks_exact_mut(unit).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        shape.reverse();
    }
    let strings = |decode: fn(&[u8]) -> Option<String>| {
        let decode =
            |bytes| decode(bytes).ok_or_else(|| Error::invalid("a string is not valid Unicode"));
        let elements = data.chunks_exact(unit.saturating_mul(units));
        // Each takes a `String`, an allocation, and at most its bytes in the file.
        fallible::expect_room(elements.len().saturating_mul(64).saturating_add(data.len()))?;
        Tensor::from_vec(&shape, fallible::collect(elements.map(decode))?)
    };
    let mut tensor = match encoding {
        Encoding::Unicode(_) => strings(decode_utf32)?,
        Encoding::Bytes(_) => strings(|bytes| str::from_utf8(bytes).ok().map(unpad))?,
        Encoding::Number(dtype) => {
            let buffer = Buffer::aligned(data).ok_or_else(|| Error::too_large(&shape))?;
            Tensor::from_byte_buffer(dtype, &shape, buffer)?
        }
    };
    if fortran_order {
        for axis in 0..shape.len() / 2 {
            tensor = tensor.swap_axes(axis, shape.len() - 1 - axis)?;
        }
    }
    tensor.to_contiguous()
}

fn decode_utf32(bytes: &[u8]) -> Option<String> {
    let chars = bytes.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
    Some(unpad(&chars.collect::<Option<String>>()?))
}

fn unpad(string: &str) -> String {
    string.trim_end_matches('\0').to_owned()
}

/// The header and the data of a contiguous tensor.
pub(super) fn encode(tensor: &Tensor) -> Result<(Vec<u8>, Cow<'_, [u8]>)> {
    let dtype = tensor.dtype();
    let (descr, data) = match (tensor.as_bytes(), CODES.iter().find(|(known, _)| *known == dtype)) {
        (None, _) => encode_strings(tensor.as_slice()?)?,
        (Some(bytes), Some((_, code))) => {
            (format!("{}{code}", if dtype.width() == 1 { '|' } else { '<' }), bytes.into())
        }
        (Some(_), None) => {
            return Err(Error::unsupported(format_args!(
                "NumPy has no dtype {dtype}: cast it first"
            )));
        }
    };
    let header = Header { descr, fortran_order: false, shape: dims(tensor.shape()) };
    Ok((header.encode()?, data))
}

fn encode_strings(strings: &[String]) -> Result<(String, Cow<'static, [u8]>)> {
    if strings.iter().any(|string| string.ends_with('\0')) {
        return Err(Error::unsupported("NumPy cannot hold a string that ends with NUL"));
    }
    let width = strings.iter().map(|string| string.chars().count()).fold(1, usize::max);
    let (mut data, len) =
        (Vec::new(), strings.len().saturating_mul(width).saturating_mul(size_of::<char>()));
    data.try_reserve_exact(len).map_err(|_| Error::too_large(&[strings.len(), width]))?;
    for string in strings {
        let padded = string.chars().chain(std::iter::repeat('\0')).take(width);
        data.extend(padded.flat_map(|c| u32::from(c).to_le_bytes()));
    }
    Ok((format!("<U{width}"), data.into()))
}
