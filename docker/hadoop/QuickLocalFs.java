package org.apache.hadoop.fs.local; // Where LocalFs's constructor can be reached.

import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * Stands in for one call of Hadoop's native library, which Maven Central does not have. Without it a
 * NodeManager of Hadoop 3.4.3 starts a chmod process for each of an environment's thousands of files.
 */
public class QuickLocalFs extends LocalFs {
  QuickLocalFs(URI uri, Configuration conf) throws IOException, URISyntaxException {
    super(uri, conf);
  }

  @Override
  public void setPermission(Path path, FsPermission mode) throws IOException {
    String letters = mode.getUserAction().SYMBOL + mode.getGroupAction().SYMBOL + mode.getOtherAction().SYMBOL;
    Files.setPosixFilePermissions(Paths.get(path.toUri().getPath()), PosixFilePermissions.fromString(letters));
  }
}
