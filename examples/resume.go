// Prints a stream's events, one a line, and resumes without loss or repeat when cut off.
// It reads NDJSON, which has no cursors, so it keeps each partition's next offset, and the
// identity of the log that those offsets belong to.
//
//	[WEIR_KEY=...] go run resume.go 'http://127.0.0.1:8080/v2/articles?fields=name'
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

var errRefused = errors.New("refused")

// position is where to resume, in the form of a request's options.
type position struct {
	Identity string        `json:"identity"`
	Offsets  map[int]int64 `json:"offsets,omitempty"`
	Since    string        `json:"since,omitempty"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: resume URL")
	}
	next := position{Identity: "any"}
	for {
		err := read(os.Args[1], os.Getenv("WEIR_KEY"), &next)
		if err == nil {
			return
		}
		if errors.Is(err, errRefused) {
			log.Fatal(err)
		}
		log.Print("reconnecting: ", err)
		time.Sleep(2 * time.Second)
	}
}

// read follows one response, and returns nil if that reached the URL's until or limit.
// Go's default TCP keep-alive notices a dead connection.
func read(url, key string, next *position) error {
	options, err := json.Marshal(next)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(http.MethodPost, url, bytes.NewReader(options))
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	request.Header.Set("Accept", "application/x-ndjson")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	if status := response.StatusCode; status >= 500 || status == http.StatusTooManyRequests {
		return errors.New(response.Status)
	} else if status != http.StatusOK {
		message, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%w with %d: %s", errRefused, status, message)
	}
	if gaps := response.Header.Get("Weir-Gaps"); gaps != "" {
		log.Print("gap: ", gaps)
	}
	// These replace all earlier offsets, which mean nothing if the log was truncated or recreated.
	offsets := map[int]int64{}
	if err := json.Unmarshal([]byte(response.Header.Get("Weir-Start-Offsets")), &offsets); err != nil {
		return err
	}
	// A partition that has no offset here is new, and "since" has it read from its start.
	*next = position{Identity: response.Header.Get("Weir-Identity"), Offsets: offsets, Since: "0"}

	for lines := bufio.NewReader(response.Body); ; {
		// A line that was cut short comes with an error, and is sent again.
		line, err := lines.ReadBytes('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		var tagged struct {
			Event struct {
				Partition int
				Offset    int64
			}
		}
		if err := json.Unmarshal(line, &tagged); err != nil {
			return err
		}
		// Heartbeats are spaces.
		fmt.Printf("%s\n", bytes.TrimSpace(line))
		next.Offsets[tagged.Event.Partition] = tagged.Event.Offset + 1
	}
}
