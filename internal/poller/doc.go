// Package poller reads the tunnel's descriptors with as few wake-ups as it can.
//
// Go's own poller wakes a thread for every packet that comes or leaves, even while the goroutine
// that wants it is running, and each descriptor has a goroutine to wake. Here one worker serves
// all descriptors in turn, and nothing waits on them while it is awake. So an answer that the
// kernel makes during a write is read by the thread that wrote. Further workers join only while
// several descriptors have much to read.
package poller
