package output

const pageBytes = 16 << 10

// ring keeps the last bytes written to it, in pages that are allocated as they fill.
type ring struct {
	capacity int64
	written  int64
	pages    [][]byte
}

func (r *ring) size() int64 {
	return min(r.written, r.capacity)
}

// reserve makes sure of the memory for count more bytes, or else stops the ring from growing.
func (r *ring) reserve(count int, allow func(have, more int64) bool) {
	if more := min(int64(count), r.capacity-r.size()); more > 0 && allow != nil && !allow(r.size(), more) {
		r.capacity = r.size()
	}
}

func (r *ring) write(data []byte) {
	if r.capacity == 0 {
		r.written += int64(len(data))
		return
	}
	for len(data) > 0 {
		at := r.written % r.capacity
		index, start := int(at/pageBytes), at%pageBytes
		piece := data[:min(int64(len(data)), pageBytes-start, r.capacity-at)]
		switch {
		case r.written >= r.capacity:
			copy(r.pages[index][start:], piece)
		case index < len(r.pages):
			r.pages[index] = append(r.pages[index], piece...)
		case index == 0: // most output is a few bytes
			r.pages = append(r.pages, append([]byte(nil), piece...))
		default:
			r.pages = append(r.pages, append(make([]byte, 0, pageBytes), piece...))
		}
		r.written += int64(len(piece))
		data = data[len(piece):]
	}
}

// appendFrom appends up to limit bytes, from a position that is still kept.
func (r *ring) appendFrom(into []byte, position, limit int64) []byte {
	for end := min(r.written, position+limit); position < end; {
		at := position % r.capacity
		piece := r.pages[at/pageBytes][at%pageBytes:]
		piece = piece[:min(int64(len(piece)), end-position)]
		into = append(into, piece...)
		position += int64(len(piece))
	}
	return into
}

// headTail keeps the start and the end of a stream.
type headTail struct {
	head, tail ring
}

func newHeadTail(head, tail int64) headTail {
	return headTail{ring{capacity: head}, ring{capacity: tail}}
}

func (h *headTail) total() int64 {
	return h.head.written + h.tail.written
}

func (h *headTail) size() int64 {
	return h.head.size() + h.tail.size()
}

// write asks allow, unless it is nil, before it takes more memory.
func (h *headTail) write(data []byte, allow func(have, more int64) bool) {
	h.head.reserve(len(data), allow)
	fits := min(int64(len(data)), h.head.capacity-h.head.written)
	h.head.write(data[:fits])
	h.tail.reserve(len(data[fits:]), allow)
	h.tail.write(data[fits:])
}

func (h *headTail) appendFrom(into []byte, offset, limit int64, withTail bool) ([]byte, int64) {
	if offset < h.head.written {
		return h.head.appendFrom(into, offset, limit), offset
	}
	if !withTail || offset >= h.total() {
		return into, offset
	}
	offset = max(offset, h.total()-h.tail.size())
	return h.tail.appendFrom(into, offset-h.head.written, limit), offset
}

// joined is all that is kept, with no mark where the middle is missing.
func (h *headTail) joined() []byte {
	all := h.head.appendFrom(make([]byte, 0, h.size()), 0, h.head.size())
	return h.tail.appendFrom(all, h.tail.written-h.tail.size(), h.tail.size())
}
