package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// samples holds every run's figure, by row and column. Both are shown in the
// order in which they first got one.
type samples struct {
	rows, columns []string
	values        map[cell][]float64
}

type cell struct{ row, column string }

func (s *samples) add(row, column string, value float64) {
	if s.values == nil {
		s.values = map[cell][]float64{}
	}
	if !slices.Contains(s.rows, row) {
		s.rows = append(s.rows, row)
	}
	if !slices.Contains(s.columns, column) {
		s.columns = append(s.columns, column)
	}
	s.values[cell{row, column}] = append(s.values[cell{row, column}], value)
}

// table shows each cell's median and range, then the ratio of edgevpn's median
// to that of each other column.
func (s *samples) table() string {
	baselines := slices.DeleteFunc(slices.Clone(s.columns), func(column string) bool { return column == edgeVPN })
	lines := [][]string{slices.Concat([]string{"Measure"}, s.columns)}
	for _, baseline := range baselines {
		lines[0] = append(lines[0], edgeVPN+" / "+baseline)
	}
	for _, row := range s.rows {
		line := []string{row}
		for _, column := range s.columns {
			line = append(line, summary(s.values[cell{row, column}]))
		}
		for _, baseline := range baselines {
			line = append(line, ratio(s.values[cell{row, edgeVPN}], s.values[cell{row, baseline}]))
		}
		lines = append(lines, line)
	}
	return markdown(lines...)
}

func summary(values []float64) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return figure(values[0])
	default:
		return fmt.Sprintf("%s (%s-%s)", figure(median(values)), figure(slices.Min(values)), figure(slices.Max(values)))
	}
}

func ratio(ours, theirs []float64) string {
	if len(ours) == 0 || len(theirs) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f x", median(ours)/median(theirs))
}

// figure rounds to three significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", value), 64) // it reads all that %g writes
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// markdown lays out a table whose first line is its heading.
func markdown(lines ...[]string) string {
	var table strings.Builder
	for _, line := range slices.Insert(lines, 1, slices.Repeat([]string{"---"}, len(lines[0]))) {
		table.WriteString("| " + strings.Join(line, " | ") + " |\n")
	}
	return table.String()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentile returns the smallest value that p percent of them do not exceed.
func percentile(values []float64, p float64) float64 {
	rank := int(math.Ceil(p * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[rank-1]
}

func TestTableShowsMediansAndRatios(t *testing.T) {
	var s samples
	for _, run := range [][2]float64{{2, 9}, {1, 3}, {4, 5}} {
		s.add("rate", wireGuardGo, run[0])
		s.add("rate", edgeVPN, run[1])
	}
	s.add("memory", edgeVPN, 1234.5)
	const want = `| Measure | wireguard-go | EdgeVPN | EdgeVPN / wireguard-go |
| --- | --- | --- | --- |
| rate | 2 (1-4) | 5 (3-9) | 2.50 x |
| memory |  | 1230 |  |
`
	if got := s.table(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestPercentile(t *testing.T) {
	var values []float64
	for i := range 200 {
		values = append(values, float64(200-i))
	}
	if got := [...]float64{median(values), percentile(values, 99), percentile(values, 100)}; got != [...]float64{100.5, 198, 200} {
		t.Errorf("the median, p99 and maximum of 1 to 200 are %v", got)
	}
}
