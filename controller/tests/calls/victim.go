// A static program for the tests to fault. For each line `N TIMES` on stdin, N goroutines append to
// the file in its argument and sync it. It answers with how many of the syncs failed. For `0 0` it answers
// with the time, in seconds since 1970.
package main

import (
	"bufio"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// Its frame is so large that a goroutine's first call has to grow the stack, and then begins anew.
//
//go:noinline
func commit(file *os.File) error {
	var frame [32 << 10]byte
	frame[file.Fd()] = '.'
	file.WriteString(string(frame[file.Fd():][:1]))
	return file.Sync()
}

func main() {
	file, _ := os.Create(os.Args[1])
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var routines, times int
		fmt.Sscan(lines.Text(), &routines, &times)
		if routines == 0 {
			fmt.Println(time.Now().Unix())
			continue
		}
		var failed atomic.Int64
		var running sync.WaitGroup
		for routine := 0; routine < routines; routine++ {
			running.Add(1)
			go func() {
				defer running.Done()
				for turn := 0; turn < times; turn++ {
					if commit(file) != nil {
						failed.Add(1)
					}
				}
			}()
		}
		running.Wait()
		fmt.Println(failed.Load())
	}
}
