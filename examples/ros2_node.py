"""A ROS 2 node that republishes one object's centroid and velocity: python ros2_node.py [ENDPOINT]

It has not been run: no ROS was at hand. It publishes only while the numbers are fit to steer by, so stop the
robot when they cease. Lengths are in metres, from the picture's top left corner.
"""

import sys
import time

import rclpy
from geometry_msgs.msg import PointStamped, Vector3Stamped
from rclpy.time import Time

import segcast

OBJECT, LEAST_CONFIDENCE = 1, 0.7

rclpy.init()
node = rclpy.create_node("segcast")
centroids = node.create_publisher(PointStamped, "segcast/centroid", 1)
velocities = node.create_publisher(Vector3Stamped, "segcast/velocity", 1)
with segcast.Subscriber(*rclpy.utilities.remove_ros_args(sys.argv)[1:]) as subscriber:
    while rclpy.ok():
        if not (result := subscriber.receive(0.1)) or result.feed != "live" or not result.spacing:
            continue
        if (time.time() - result.captured_at) * result.health.fps > 3:  # It needs the two machines' clocks to agree.
            continue
        for found in result.objects:
            if found.id == OBJECT and found.confidence >= LEAST_CONFIDENCE and found.velocity and not found.flags:
                centroid, velocity = PointStamped(), Vector3Stamped()
                for message in (centroid, velocity):
                    message.header.stamp = Time(nanoseconds=round(1e9 * result.captured_at)).to_msg()
                    message.header.frame_id = "image"
                centroid.point.x, centroid.point.y = found.measures.centroid_x / 1000, found.measures.centroid_y / 1000
                velocity.vector.x, velocity.vector.y = (part / 1000 for part in found.velocity)
                centroids.publish(centroid)
                velocities.publish(velocity)
