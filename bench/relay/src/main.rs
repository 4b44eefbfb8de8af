//! Copies bytes between each client and a worker, unread. `relay LISTEN_ADDRESS WORKER_ADDRESS`

use std::net::{Shutdown, TcpListener, TcpStream};
use std::{env, io, thread};

fn main() -> io::Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let [address, worker] = &args[..] else {
        return Err(io::Error::other("usage: relay ADDRESS WORKER"));
    };
    for client in TcpListener::bind(address)?.incoming() {
        let (client, worker) = (client?, TcpStream::connect(worker)?);
        copy(client.try_clone()?, worker.try_clone()?)?;
        copy(worker, client)?;
    }
    Ok(())
}

fn copy(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
    Ok(())
}
