import java.io.InputStream;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.server.log.remote.storage.LocalTieredStorage;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;

/** Remote storage in a folder, which takes as long to answer as an object store. */
public class SlowTieredStorage implements RemoteStorageManager {
    // The class is final, so it is wrapped.
    private final LocalTieredStorage folder = new LocalTieredStorage();

    private static void travel() throws RemoteStorageException {
        try {
            Thread.sleep(100);
        } catch (InterruptedException cancelled) {
            throw new RemoteStorageException(cancelled);
        }
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start) throws RemoteStorageException {
        travel();
        return folder.fetchLogSegment(segment, start);
    }

    @Override
    public InputStream fetchLogSegment(RemoteLogSegmentMetadata segment, int start, int end) throws RemoteStorageException {
        travel();
        return folder.fetchLogSegment(segment, start, end);
    }

    @Override
    public InputStream fetchIndex(RemoteLogSegmentMetadata segment, IndexType type) throws RemoteStorageException {
        return folder.fetchIndex(segment, type);
    }

    @Override
    public Optional<CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata segment, LogSegmentData data)
        throws RemoteStorageException {
        return folder.copyLogSegmentData(segment, data);
    }

    @Override
    public void deleteLogSegmentData(RemoteLogSegmentMetadata segment) throws RemoteStorageException {
        folder.deleteLogSegmentData(segment);
    }

    @Override
    public void configure(Map<String, ?> configs) {
        folder.configure(configs);
    }

    @Override
    public void close() {
        folder.close();
    }
}
