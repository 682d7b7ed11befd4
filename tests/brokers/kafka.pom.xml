<!-- Resolves the broker that the tests run. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lameduck</groupId>
  <artifactId>test-broker</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.2.0</version>
    </dependency>
  </dependencies>
</project>
