// The chains of chain.c, without its signal, in two goroutines.
package main

import "time"

//go:noinline
func leaf(steps int) (sum int) {
	for step := 0; step < steps; step++ {
		sum = sum*3 + step
	}
	return sum
}

//go:noinline
func middle() int {
	return leaf(20000) + 1
}

//go:noinline
func outer(done chan int) {
	sum := 0
	for start := time.Now(); time.Since(start) < 150*time.Millisecond; {
		sum += middle() + leaf(20000)
	}
	done <- sum
}

func main() {
	done := make(chan int, 2)
	go outer(done)
	outer(done)
	<-done
	<-done
}
