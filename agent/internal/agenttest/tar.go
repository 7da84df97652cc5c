package agenttest

import (
	"archive/tar"
	"bytes"
	"io"
)

type Member struct {
	tar.Header
	content string
}

func File(name, content string) Member {
	return Member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

func Folder(name string, mode int64) Member {
	return Member{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func Link(name, target string) Member {
	return Member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func Tar(members ...Member) string {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, m := range members {
		writer.WriteHeader(&m.Header)
		io.WriteString(writer, m.content)
	}
	writer.Close()
	return archive.String()
}
