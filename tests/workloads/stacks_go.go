// stacks_go SECONDS [garbage]: spins in main.main > main.outer > main.inner > main.leaf, which has
// no frame. With a second argument it keeps the scheduler and the garbage collector busy instead.
package main

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

var sink int

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

//go:noinline
func leaf() {
	for i := 0; i < 1000; i++ {
		sink += i
	}
}

//go:noinline
func inner() {
	for i := 0; i < 1000; i++ {
		leaf()
	}
}

//go:noinline
func outer(seconds float64) {
	for cpuSeconds() < seconds {
		inner()
	}
}

func makeGarbage(seconds float64) {
	results := make(chan map[string]time.Time)
	for cpuSeconds() < seconds {
		go func() {
			times := map[string]time.Time{}
			for i := 0; i < 5000; i++ {
				times[strconv.Itoa(i)] = time.Now()
			}
			results <- times
		}()
		sink += len(<-results)
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	if len(os.Args) > 2 {
		makeGarbage(seconds)
	} else {
		outer(seconds)
	}
}
