//go:build !unix

package fetch

import (
	"io/fs"
	"os"
)

func copyOwner(*os.File, fs.FileInfo) {}
