// stacks_cgo SECONDS CASE: works in Go (plain), or beyond one of the runtime's switches of stack:
// in C (cgo), in Go called from C (callback), on the system stack (system), or growing one (grow).
package main

/*
void calledBack(void);

__attribute__((noinline)) static void c_leaf(void)
{
	for (int i = 0; i < 1000000; i++)
		__asm__ volatile("");
}

static void c_calls_back(void)
{
	calledBack();
}
*/
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
)

var sink int

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

//go:noinline
func leaf() {
	for i := 0; i < 1000000; i++ {
		sink += i
	}
}

//export calledBack
func calledBack() { leaf() }

func plain()    { leaf() }
func callC()    { C.c_leaf() }
func callBack() { C.c_calls_back() }

func trace() {
	callers := make([]uintptr, 8)
	for i := 0; i < 500; i++ {
		sink += runtime.Callers(0, callers)
	}
}

func depth(levels int) int {
	if levels == 0 {
		return 0
	}
	return depth(levels-1) + 1
}

func grow() {
	result := make(chan int)
	go func() { result <- depth(5000) }()
	sink += <-result
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	cases := map[string]func(){
		"plain": plain, "cgo": callC, "callback": callBack, "system": trace, "grow": grow,
	}
	for cpuSeconds() < seconds {
		cases[os.Args[2]]()
	}
}
