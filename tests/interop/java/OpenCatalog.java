import java.util.Map;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.jdbc.JdbcCatalog;

/** Opens a catalog with Iceberg's defaults, as Spark does, and prints the tables that are weir's. */
public class OpenCatalog {
    public static void main(String[] arguments) throws Exception {
        try (JdbcCatalog catalog = new JdbcCatalog()) {
            catalog.initialize("weir", Map.of(
                "uri", arguments[0],
                "warehouse", "unused",
                // The default needs Hadoop, and no file is read.
                "io-impl", "org.apache.iceberg.inmemory.InMemoryFileIO"));
            if (catalog.namespaceExists(Namespace.of("weir"))) {
                for (TableIdentifier table : catalog.listTables(Namespace.of("weir"))) {
                    System.out.println(table);
                }
            }
        }
    }
}
