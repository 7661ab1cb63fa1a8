//! Parses the subset of Universal Binary JSON that XGBoost reads.

use std::borrow::Cow;

use veronnx_onnx_ir::{Error, Result};

use super::numbers::{Number, NumberArray, NumberType};
use super::{Node, check_depth};

/// Returns whether `content` starts with an object and the type marker of a key's length, which JSON never does.
pub(super) fn starts_with_object(content: &[u8]) -> bool {
    matches!(content, [b'{', marker, ..] if NumberType::from_marker(*marker).is_some())
}

pub(super) fn parse_ubjson(content: &[u8]) -> Result<Node<'_>> {
    let mut parser = Parser { rest: content };
    parser
        .parse_root()
        .map_err(|error| error.with_context(format_args!("UBJSON, byte offset {}", content.len() - parser.rest.len())))
}

pub(super) fn read_first_key(content: &[u8]) -> Option<Cow<'_, str>> {
    Parser { rest: content.strip_prefix(b"{")? }.parse_string().ok()
}

struct Parser<'a> {
    rest: &'a [u8],
}

impl<'a> Parser<'a> {
    fn parse_root(&mut self) -> Result<Node<'a>> {
        let root = self.parse_value(0)?;
        if self.rest.is_empty() { Ok(root) } else { Err(Error::invalid("expected the end of the file")) }
    }

    fn parse_value(&mut self, depth: usize) -> Result<Node<'a>> {
        check_depth(depth)?;
        Ok(if self.skip_marker(b'{') {
            let mut members = Vec::new();
            while !self.skip_marker(b'}') {
                members.push((self.parse_string()?, self.parse_value(depth + 1)?));
            }
            Node::Object(members)
        } else if self.skip_marker(b'[') {
            self.parse_array(depth)?
        } else if self.skip_marker(b'S') {
            Node::String(self.parse_string()?)
        } else if self.skip_marker(b'Z') {
            Node::Null
        } else if self.skip_marker(b'T') {
            Node::Number(1.0)
        } else if self.skip_marker(b'F') {
            Node::Number(0.0)
        } else {
            Node::Number(self.parse_number()?)
        })
    }

    fn parse_array(&mut self, depth: usize) -> Result<Node<'a>> {
        if self.skip_marker(b'$') {
            let number_type = self.parse_number_type()?;
            if self.take_bytes(1)? != b"#" {
                return Err(Error::invalid("expected the length of a typed array"));
            }
            let byte_count = self.parse_length()?.saturating_mul(number_type.byte_count());
            return Ok(Node::Numbers(NumberArray::Packed(number_type, self.take_bytes(byte_count)?)));
        }

        let length = if self.skip_marker(b'#') { Some(self.parse_length()?) } else { None };
        let mut elements = Vec::new();
        while length.map_or_else(|| !self.skip_marker(b']'), |length| elements.len() < length) {
            elements.push(self.parse_value(depth + 1)?);
        }
        Ok(Node::Array(elements))
    }

    fn parse_string(&mut self) -> Result<Cow<'a, str>> {
        let length = self.parse_length()?;
        let text = str::from_utf8(self.take_bytes(length)?).map_err(|_| Error::invalid("the string is not UTF-8"))?;
        Ok(Cow::Borrowed(text))
    }

    fn parse_length(&mut self) -> Result<usize> {
        let number = self.parse_number()?;
        let length = i64::from_f64(number).and_then(|length| usize::try_from(length).ok());
        length.ok_or_else(|| Error::invalid(format_args!("{number} is not a valid length")))
    }

    fn parse_number(&mut self) -> Result<f64> {
        let number_type = self.parse_number_type()?;
        let number = number_type.decode(self.rest).ok_or_else(create_truncation_error)?;
        self.take_bytes(number_type.byte_count())?;
        Ok(number)
    }

    fn parse_number_type(&mut self) -> Result<NumberType> {
        let (&marker, rest) = self.rest.split_first().ok_or_else(create_truncation_error)?;
        let number_type = NumberType::from_marker(marker)
            .ok_or_else(|| Error::invalid(format_args!("unexpected type marker '{}'", marker.escape_ascii())))?;
        self.rest = rest;
        Ok(number_type)
    }

    /// Consumes the next byte if it is `marker`.
    fn skip_marker(&mut self, marker: u8) -> bool {
        let is_next = self.rest.first() == Some(&marker);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn take_bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(create_truncation_error)
    }
}

fn create_truncation_error() -> Error {
    Error::invalid("the file is truncated")
}
