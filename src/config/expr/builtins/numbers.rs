//! Numbers and network addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Builtin, Given, MANY, number, text_list};
use crate::diagnostic::Result;
use crate::value::Value;

pub const FUNCTIONS: &[Builtin] = &[
    ("abs", 1, 1, |given| Ok(number(given.number(0)?.abs()))),
    ("ceil", 1, 1, |given| Ok(number(given.number(0)?.ceil() + 0.0))),
    ("floor", 1, 1, |given| Ok(number(given.number(0)?.floor()))),
    ("max", 1, MANY, |given| Ok(number(numbers(given, given.values)?.into_iter().fold(f64::MIN, f64::max)))),
    ("min", 1, MANY, |given| Ok(number(numbers(given, given.values)?.into_iter().fold(f64::MAX, f64::min)))),
    ("parseint", 2, 2, |given| {
        let (text, base) = (given.text(0)?, u32::try_from(given.whole(1)?).ok().filter(|base| (2..=36).contains(base)));
        let parsed = base.and_then(|base| i128::from_str_radix(&text, base).ok());
        parsed.map(number).ok_or_else(|| given.error("was not given a whole number in a base from 2 to 36"))
    }),
    ("pow", 2, 2, |given| finite(given, given.number(0)?.powf(given.number(1)?))),
    ("sum", 1, 1, |given| finite(given, numbers(given, given.list(0)?)?.into_iter().fold(0.0, |a, b| a + b))),
    ("tonumber", 1, 1, |given| match &given.values[0] {
        exact @ (Value::Null | Value::Number(_)) => Ok(exact.clone()),
        _ => given.whole(0).map(number).or_else(|_| given.number(0).map(number)),
    }),
    ("cidrhost", 2, 2, |given| {
        let (network, host) = (Network::of(given)?, given.whole(1)?);
        let offset =
            if host < 0 { network.host_mask().checked_sub(host.unsigned_abs() - 1) } else { Some(host as u128) };
        let offset = offset.filter(|offset| *offset <= network.host_mask());
        Ok(network.address(network.start | offset.ok_or_else(|| given.error("has no such host"))?).into())
    }),
    ("cidrnetmask", 1, 1, |given| Network::of(given).map(|network| network.address(!network.host_mask()).into())),
    ("cidrsubnet", 3, 3, |given| {
        let (network, index) = (Network::of(given)?, given.index(2)? as u128);
        let from = network.part(given, 1, 0)?.host_mask().checked_add(1).and_then(|size| size.checked_mul(index));
        Ok(network.part(given, 1, from.unwrap_or(u128::MAX))?.to_string().into())
    }),
    ("cidrsubnets", 1, MANY, |given| {
        let (network, mut from, mut parts) = (Network::of(given)?, 0, Vec::new());
        for at in 1..given.values.len() {
            let part = network.part(given, at, from)?;
            from = ((part.start | part.host_mask()) - network.start).saturating_add(1);
            parts.push(part.to_string());
        }
        Ok(text_list(parts))
    }),
];

fn numbers(given: &Given, values: &[Value]) -> Result<Vec<f64>> {
    values.iter().map(|value| given.as_number(value)).collect()
}

fn finite(given: &Given, result: f64) -> Result<Value> {
    if result.is_finite() { Ok(number(result)) } else { Err(given.error("gives no finite number")) }
}

#[derive(Clone, Copy)]
struct Network {
    start: u128,
    prefix: u32,
    /// 32 or 128.
    width: u32,
}

impl Network {
    fn of(given: &Given) -> Result<Network> {
        let parse = |text: &str| {
            let (address, prefix) = text.split_once('/')?;
            let (bits, width) = match address.parse().ok()? {
                IpAddr::V4(address) => (address.to_bits().into(), 32),
                IpAddr::V6(address) => (address.to_bits(), 128),
            };
            let network =
                Network { start: bits, prefix: prefix.parse().ok().filter(|prefix| *prefix <= width)?, width };
            Some(Network { start: bits & !network.host_mask(), ..network })
        };
        parse(&given.text(0)?).ok_or_else(|| given.error("needs a network such as 10.0.0.0/16"))
    }

    fn host_mask(self) -> u128 {
        u128::MAX.checked_shr(128 - (self.width - self.prefix)).unwrap_or(0)
    }

    /// The first subnet at or after the offset `from`, with as many more bits as argument `at` says.
    fn part(self, given: &Given, at: usize, from: u128) -> Result<Network> {
        let no_room = || given.error("has no room for this subnet");
        let more = u32::try_from(given.index(at)?).ok().filter(|more| *more <= self.width - self.prefix);
        let part = Network { prefix: self.prefix + more.ok_or_else(no_room)?, ..self };
        let offset = from.checked_add(part.host_mask()).map(|end| end & !part.host_mask());
        Ok(Network {
            start: self.start | offset.filter(|offset| *offset <= self.host_mask()).ok_or_else(no_room)?,
            ..part
        })
    }

    fn address(self, bits: u128) -> String {
        if self.width == 32 {
            Ipv4Addr::from_bits(bits as u32).to_string()
        } else {
            Ipv6Addr::from_bits(bits).to_string()
        }
    }
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.address(self.start), self.prefix)
    }
}
