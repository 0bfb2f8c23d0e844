//! Answers the sandbox's DNS queries by itself: each name gets a local address, and no query leaves.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};

/// Where it listens.
pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);
/// The sandbox's own address, which those of the names follow. RFC 2544 keeps the range off the
/// internet, and programs that distrust loopback addresses accept it.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const PREFIX: u8 = 15;

/// How many names are remembered. A further one takes the address of the oldest.
const MOST_NAMES: usize = 16_384;
const TTL_SECONDS: u32 = 60;
const HOSTS: &str = "/etc/hosts";

/// The files that make programs inside ask this resolver, each with its text. The machine's
/// `/etc/hosts` would give them addresses from which the relay learns no name.
pub fn system_files() -> [(&'static str, String); 2] {
    let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let hosts = format!("127.0.0.1 localhost {}\n::1 localhost ip6-localhost\n", machine.trim());
    [("/etc/resolv.conf", format!("nameserver {}\n", ADDRESS.ip())), (HOSTS, hosts)]
}

/// The names that the machine's `/etc/hosts` gives to the machine itself.
pub fn local_names() -> HashSet<String> {
    let text = fs::read_to_string(HOSTS).unwrap_or_default();
    let lines = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        words.next()?.parse::<IpAddr>().ok()?.is_loopback().then_some(words)
    });
    lines.flatten().map(str::to_ascii_lowercase).collect()
}

#[derive(Default)]
pub struct Resolver {
    names: HashMap<Ipv4Addr, String>,
    addresses: HashMap<String, Ipv4Addr>,
    /// The place in the range of the address that is given next.
    next: usize,
}

impl Resolver {
    /// Whether an address is in the range that names get theirs from.
    pub fn covers(address: IpAddr) -> bool {
        let network = |address: Ipv4Addr| address.to_bits() >> (32 - PREFIX);
        matches!(address, IpAddr::V4(address) if network(address) == network(OWN_ADDRESS))
    }

    pub fn name_of(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(&address).map(String::as_str)
    }

    /// The reply to a query, or none if it is malformed. A name has no records but its address.
    pub fn reply(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        if question.qtype == QTYPE::TYPE(TYPE::A) {
            let address = self.address_of(question.qname.to_string().to_ascii_lowercase());
            let data = RData::A(address.into());
            let record = ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data);
            reply.answers.push(record);
        }
        reply.build_bytes_vec_compressed().ok()
    }

    fn address_of(&mut self, name: String) -> Ipv4Addr {
        if is_localhost(&name) {
            return Ipv4Addr::LOCALHOST;
        }
        if let Some(address) = self.addresses.get(&name) {
            return *address;
        }
        let address = Ipv4Addr::from_bits(OWN_ADDRESS.to_bits() + 1 + self.next as u32);
        self.next = (self.next + 1) % MOST_NAMES;
        if let Some(oldest) = self.names.insert(address, name.clone()) {
            self.addresses.remove(&oldest);
        }
        self.addresses.insert(name, address);
        address
    }
}

/// Whether a name or an address means the machine itself wherever it is used.
pub fn is_localhost(name: &str) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    name == "localhost" || name.ends_with(".localhost") || name.parse().is_ok_and(is_own)
}

#[cfg(test)]
mod tests {
    use simple_dns::{Name, Question};

    use super::*;

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        let name = Name::new(name).unwrap();
        query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
        query.build_bytes_vec().unwrap()
    }

    fn look_up(resolver: &mut Resolver, name: &str, kind: TYPE) -> Option<IpAddr> {
        let reply = resolver.reply(&query(name, kind)).unwrap();
        match Packet::parse(&reply).unwrap().answers.first()?.rdata {
            RData::A(ref record) => Some(Ipv4Addr::from(record.address).into()),
            _ => panic!("not an address"),
        }
    }

    #[test]
    fn a_name_keeps_its_address_and_has_no_other_records() {
        let mut resolver = Resolver::default();
        let address = look_up(&mut resolver, "API.example.com", TYPE::A).unwrap();
        assert_eq!(look_up(&mut resolver, "api.example.com", TYPE::A), Some(address));
        assert_eq!(resolver.name_of(address), Some("api.example.com"));
        assert_eq!(look_up(&mut resolver, "api.example.com", TYPE::AAAA), None);
        assert!(look_up(&mut resolver, "app.localhost", TYPE::A).unwrap().is_loopback());
    }

    #[test]
    fn a_flood_of_names_takes_bounded_memory() {
        let mut resolver = Resolver::default();
        for number in 0..MOST_NAMES * 2 {
            assert!(Resolver::covers(resolver.address_of(format!("n{number}.test")).into()));
        }
        assert_eq!((resolver.names.len(), resolver.addresses.len()), (MOST_NAMES, MOST_NAMES));
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_query_does_no_harm(damage: Vec<(u8, u8)>, length in 0..40usize) {
            let mut bytes = query("api.example.com", TYPE::A);
            for (at, byte) in damage.into_iter().take(4) {
                bytes[usize::from(at) % 33] = byte;
            }
            bytes.truncate(length);
            Resolver::default().reply(&bytes);
        }
    }
}
