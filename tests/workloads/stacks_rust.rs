//! Spins for a few tenths of a second in main > outer > inner.

#[inline(never)]
#[no_mangle]
fn rust_inner(counter: &mut u64) {
    for _ in 0..1000 {
        unsafe { std::ptr::write_volatile(counter, std::ptr::read_volatile(counter) + 1) };
    }
}

#[inline(never)]
#[no_mangle]
fn rust_outer() -> u64 {
    let mut counter = 0;
    while counter < 300_000_000 {
        rust_inner(&mut counter);
    }
    counter
}

fn main() {
    println!("{}", rust_outer());
}
