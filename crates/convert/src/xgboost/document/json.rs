//! Parses JSON.

use std::borrow::Cow;

use veronnx_onnx_ir::{Error, Result};

use super::numbers::{NumberArray, parse_literal};
use super::{Node, check_depth};

pub(super) fn parse_json(content: &[u8]) -> Result<Node<'_>> {
    let mut parser = Parser { content, offset: 0 };
    parser.parse_root().map_err(|error| {
        let line_number = content[..parser.offset].iter().filter(|&&byte| byte == b'\n').count() + 1;
        error.with_context(format_args!("JSON, line {line_number}, byte offset {}", parser.offset))
    })
}

pub(super) fn read_first_key(content: &[u8]) -> Option<Cow<'_, str>> {
    let mut parser = Parser { content, offset: 0 };
    parser.expect_byte(b'{').and_then(|()| parser.parse_string()).ok()
}

struct Parser<'a> {
    content: &'a [u8],
    /// At most the length of `content`.
    offset: usize,
}

impl<'a> Parser<'a> {
    fn parse_root(&mut self) -> Result<Node<'a>> {
        let root = self.parse_value(0)?;
        match self.peek_byte() {
            Some(_) => Err(self.create_syntax_error("the end of the file")),
            None => Ok(root),
        }
    }

    fn parse_value(&mut self, depth: usize) -> Result<Node<'a>> {
        check_depth(depth)?;
        if self.skip_byte(b'{') {
            let members = self.parse_list(b'}', |parser| {
                let key = parser.parse_string()?;
                parser.expect_byte(b':')?;
                Ok((key, parser.parse_value(depth + 1)?))
            })?;
            return Ok(Node::Object(members));
        }
        if self.skip_byte(b'[') {
            return match self.scan_numbers() {
                Some(text) => Ok(Node::Numbers(NumberArray::Text(text))),
                None => self.parse_list(b']', |parser| parser.parse_value(depth + 1)).map(Node::Array),
            };
        }
        if self.peek_byte() == Some(b'"') { self.parse_string().map(Node::String) } else { self.parse_scalar() }
    }

    /// Parses items that are separated by commas, up to and including `terminator`.
    fn parse_list<T>(&mut self, terminator: u8, parse_item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.skip_byte(terminator) {
            if !items.is_empty() {
                self.expect_byte(b',')?;
            }
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    /// Consumes the rest of an array and returns the text of its elements, if there are some and all are literals.
    fn scan_numbers(&mut self) -> Option<&'a str> {
        self.peek_byte();
        let rest = &self.content[self.offset..];
        let length = rest.iter().position(|byte| matches!(byte, b']' | b'[' | b'{' | b'"'))?;
        if length == 0 || rest[length] != b']' {
            return None;
        }
        let text = str::from_utf8(&rest[..length]).ok()?;
        self.offset += length + 1;
        Some(text)
    }

    fn parse_scalar(&mut self) -> Result<Node<'a>> {
        let rest = &self.content[self.offset..];
        let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        let node = match str::from_utf8(&rest[..length]).unwrap_or_default() {
            "null" => Node::Null,
            literal => Node::Number(parse_literal(literal).ok_or_else(|| self.create_syntax_error("a value"))?),
        };
        self.offset += length;
        Ok(node)
    }

    fn parse_string(&mut self) -> Result<Cow<'a, str>> {
        self.expect_byte(b'"')?;
        let start = self.offset;
        let mut end = start;
        while let Some(&byte) = self.content.get(end).filter(|&&byte| byte != b'"') {
            end += if byte == b'\\' { 2 } else { 1 };
        }
        if end >= self.content.len() {
            self.offset = self.content.len();
            return Err(self.create_syntax_error("'\"'"));
        }

        let bytes = &self.content[start..end];
        let text = if bytes.contains(&b'\\') {
            serde_json::from_slice::<String>(&self.content[start - 1..=end]).ok().map(Cow::Owned)
        } else {
            str::from_utf8(bytes).ok().map(Cow::Borrowed)
        };
        let text = text.ok_or_else(|| Error::invalid("the string has an invalid escape sequence, or is not UTF-8"))?;
        self.offset = end + 1;
        Ok(text)
    }

    /// Skips whitespace, and returns the next byte.
    fn peek_byte(&mut self) -> Option<u8> {
        let rest = self.content[self.offset..].trim_ascii_start();
        self.offset = self.content.len() - rest.len();
        rest.first().copied()
    }

    /// Consumes the next byte if it is `expected`.
    fn skip_byte(&mut self, expected: u8) -> bool {
        let is_next = self.peek_byte() == Some(expected);
        self.offset += usize::from(is_next);
        is_next
    }

    fn expect_byte(&mut self, expected: u8) -> Result<()> {
        if self.skip_byte(expected) {
            return Ok(());
        }
        Err(self.create_syntax_error(&format!("'{}'", char::from(expected))))
    }

    fn create_syntax_error(&self, expected: &str) -> Error {
        match self.content.get(self.offset) {
            Some(byte) => Error::invalid(format_args!("expected {expected}, found '{}'", byte.escape_ascii())),
            None => Error::invalid("the file is truncated"),
        }
    }
}
